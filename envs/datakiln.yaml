# Everything that datakiln and its `netcdf` and `slurm` extras need. In a clone: conda env create -f envs/datakiln.yaml,
# then, inside it, pip install --no-deps .
name: datakiln
channels:
  - conda-forge
dependencies:
  - python=3.12
  - cftime>=1.6
  - crc32c>=2.7
  - h5py>=3.12
  - iopath>=0.1.9
  - jinja2>=3.1
  - lazy-loader>=0.4
  - matplotlib-base>=3.9
  - netcdf4>=1.7
  - numpy>=1.26
  - pathspec>=0.12
  - pillow>=10
  - pip
  - protobuf>=5
  - pyarrow>=19
  - pydantic>=2.9
  - python-duckdb>=1.5
  - python-isal>=1.7
  - python-xxhash>=3.5
  - pyyaml>=6
  - rich>=13
  - scikit-learn>=1.5
  - typer>=0.15
  - xarray>=2025.1.2
  # Snakemake is not on conda-forge.
  - pip:
      - snakemake>=9.27,<10
      - snakemake-executor-plugin-cluster-generic>=1.0.9
      - snakemake-executor-plugin-slurm>=2.8
