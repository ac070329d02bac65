tensorslice_module(format
  SOURCES attribute_set.cc contents.cc formats.cc header_source.cc inflater.cc json.cc labels.cc
          netcdf.cc npy.cc npz.cc pickle.cc pytorch.cc pytorch_tensor.cc raw.cc safetensors.cc
          shard_index.cc stored_tensor.cc token_files.cc upload.cc zarr.cc zarr_codecs.cc
          zarr_types.cc zip.cc zip_writer.cc
  PUBLIC tensorslice::tensor absl::function_ref
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::isal)
