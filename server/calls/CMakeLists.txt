tensorslice_module(calls
  SOURCES call.cc call_report.cc client_memory.cc compute_calls.cc credentials.cc sampled_metrics.cc
          store_calls.cc
  PUBLIC tensorslice::access tensorslice::codec tensorslice::engine tensorslice::host
         tensorslice::store tensorslice::telemetry
  PRIVATE tensorslice::version)
