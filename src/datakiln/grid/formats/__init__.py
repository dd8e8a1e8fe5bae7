"""Each file format, opened as named arrays with attributes. Nothing here interprets them."""
