# PyPI's PyTorch brings gigabytes of CUDA, and this one does not.
channels: [conda-forge, nodefaults]
dependencies: [grpcio, ml_dtypes, numpy, protobuf, pytest, python=3.13, pytorch-cpu, nomkl, safetensors]
