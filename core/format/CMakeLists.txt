tensorslice_module(format
  SOURCES attribute_set.cc contents.cc conventions.cc element_type.cc formats.cc header_source.cc
          inflater.cc json.cc labels.cc member_blob.cc netcdf.cc npy.cc npz.cc parse_once.cc
          pickle.cc pytorch.cc pytorch_tensor.cc raw.cc safetensors.cc
          shard_index.cc stored_tensor.cc token_files.cc upload.cc zarr.cc zarr_codecs.cc
          zarr_folder.cc zarr_index.cc zarr_types.cc zip.cc zip_writer.cc
  PUBLIC tensorslice::storage
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::isal)
