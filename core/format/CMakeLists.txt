tensorslice_module(format
  SOURCES header_source.cc json.cc npy.cc safetensors.cc
  PUBLIC tensorslice::tensor absl::function_ref
  PRIVATE nlohmann_json::nlohmann_json)
