tensorslice_module(rpc
  SOURCES call_record.cc compute_service.cc credentials.cc readings.cc reflection_service.cc
          server.cc store_service.cc
  PUBLIC tensorslice::access tensorslice::plan tensorslice::store tensorslice::telemetry absl::time
  PRIVATE tensorslice::codec tensorslice::engine tensorslice::host tensorslice::services
          tensorslice::version)
