# grpcio comes with the client, from pip, since conda's cannot be used after a fork.
channels: [conda-forge, nodefaults]
dependencies:
  - dask-core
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
