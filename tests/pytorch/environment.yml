# PyPI's PyTorch brings gigabytes of CUDA, and this one does not. dask's `distributed` is here too,
# since it changes how every exception in its process is pickled.
channels: [conda-forge, nodefaults]
dependencies:
  - dask-core
  - distributed
  - grpcio
  - ml_dtypes
  - nomkl
  - numpy
  - protobuf
  - pytest
  - python=3.13
  - pytorch-cpu
  - safetensors
