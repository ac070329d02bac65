# The programs that scripts/test-cluster runs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - docker-compose=5
  - etcd=3
  - kubernetes-client=1.34
  - kubernetes-helm=4
  - kubernetes-server=1.34
  - minio-server
  - nginx=1.30
