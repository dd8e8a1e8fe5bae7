"""How the settings of a mesh dataset become stages. Nothing here imports NumPy."""
