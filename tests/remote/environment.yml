# The servers that tests/remote reads from.
channels: [conda-forge, nodefaults]
dependencies: [minio-server, nginx=1.30]
