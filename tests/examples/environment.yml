channels: [conda-forge]
dependencies:
  - grpcurl>=1.9
