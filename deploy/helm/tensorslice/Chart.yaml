apiVersion: v2
name: tensorslice
description: NumPy indexing as a gRPC service, as identical replicas on one shared volume
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
