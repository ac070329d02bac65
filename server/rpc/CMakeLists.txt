tensorslice_module(rpc
  SOURCES compute_service.cc listen_check.cc server.cc store_service.cc
  PUBLIC tensorslice::plan tensorslice::store absl::time
  PRIVATE tensorslice::codec tensorslice::engine tensorslice::services tensorslice::version
          gRPC::grpc++_reflection)
