tensorslice_module(rpc
  SOURCES call.cc call_report.cc client_memory.cc compute_calls.cc credentials.cc grpc_service.cc
          local_connection.cc local_transport.cc reflection_service.cc sampled_metrics.cc server.cc
          store_calls.cc transport.cc
  PUBLIC tensorslice::access tensorslice::plan tensorslice::store tensorslice::telemetry absl::time
  PRIVATE tensorslice::codec tensorslice::engine tensorslice::host tensorslice::reflection
          tensorslice::version)
