tensorslice_module(rpc
  SOURCES call_record.cc compute_service.cc credentials.cc reflection_service.cc sampled_metrics.cc
          server.cc store_service.cc transport.cc
  PUBLIC tensorslice::access tensorslice::plan tensorslice::store tensorslice::telemetry absl::time
  PRIVATE tensorslice::codec tensorslice::engine tensorslice::host tensorslice::services
          tensorslice::version)
