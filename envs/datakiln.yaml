# Everything that datakiln and its `slurm` extra need. In a clone: conda env create -f envs/datakiln.yaml,
# then, inside it, pip install --no-deps . For other extras, leave out --no-deps: pip install ".[grib]"
name: datakiln
channels:
  - conda-forge
dependencies:
  - python=3.12
  - cf-units>=3.3
  - cftime>=1.6.2
  - crc32c>=2.7
  - fsspec>=2024.10
  - h5py>=3.12.1
  - iopath>=0.1.9
  - jinja2>=3.1
  - lazy-loader>=0.4
  - matplotlib-base>=3.9
  - netcdf4>=1.7.2
  - numpy>=1.26
  - pathspec>=0.12.1
  - pillow>=10
  - pip
  - protobuf>=5.26.1
  - pyarrow>=20
  - pydantic>=2.11
  - pyproj>=3.7
  - python-dateutil>=2.9
  - python-isal>=1.7
  - python-xxhash>=3.5
  - pyyaml>=6.0.1
  - rich>=13
  - scikit-learn>=1.5
  - scipy>=1.13
  - typer>=0.18
  - xarray>=2025.1.2
  # Snakemake is not on conda-forge.
  - pip:
      - snakemake>=9.27,<10
      - snakemake-executor-plugin-cluster-generic>=1.0.9
      - snakemake-executor-plugin-slurm>=2.8
