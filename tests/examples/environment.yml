# grpcio comes with the client, from pip, since conda's cannot be used after a fork.
channels: [conda-forge, nodefaults]
dependencies:
  - grpcurl>=1.9
  - ml_dtypes
  - nomkl
  - numpy
  - pip
  - protobuf
  - pytest
  - python=3.13
  - pytorch-cpu
  - tqdm
  - transformers
