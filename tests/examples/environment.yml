channels: [conda-forge, nodefaults]
dependencies:
  - dask-core
  - grpcio
  - grpcurl>=1.9
  - ml_dtypes
  - netcdf4
  - nomkl
  - numpy
  - pip
  - protobuf
  - pytest
  - python=3.13
  - pytorch-cpu
  - tqdm
  - transformers
  - xarray
