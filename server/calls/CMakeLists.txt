tensorslice_module(calls
  SOURCES call.cc call_report.cc client_memory.cc compute_calls.cc credentials.cc sampled_metrics.cc
          store_calls.cc web/browse_call.cc web/slice_call.cc web/view_call.cc web/web_call.cc
          web/zarr_call.cc web/zarr_metadata.cc
  PUBLIC tensorslice::access tensorslice::codec tensorslice::engine tensorslice::http
         tensorslice::store tensorslice::telemetry
  PRIVATE tensorslice::encode tensorslice::version nlohmann_json::nlohmann_json)
target_include_directories(tensorslice_calls PRIVATE .)
