tensorslice_module(format
  SOURCES contents.cc formats.cc header_source.cc json.cc npy.cc safetensors.cc shard_index.cc
          upload.cc
  PUBLIC tensorslice::tensor absl::function_ref
  PRIVATE nlohmann_json::nlohmann_json)
