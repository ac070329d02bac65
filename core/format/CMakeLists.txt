tensorslice_module(format
  SOURCES attribute_set.cc chunking.cc contents.cc conventions.cc element_type.cc formats.cc header_source.cc
          inflater.cc json.cc labels.cc member_blob.cc netcdf.cc nifti.cc npy.cc npz.cc
          parse_once.cc pickle.cc pytorch.cc pytorch_distributed.cc pytorch_tensor.cc raw.cc
          safetensors.cc shard_index.cc stored_tensor.cc token_files.cc upload.cc zarr.cc zarr_codecs.cc
          zarr_folder.cc zarr_index.cc zarr_types.cc zip.cc zip_writer.cc
          tiff/attributes.cc tiff/directory.cc tiff/ome.cc tiff/page.cc tiff/series.cc tiff/tensor.cc
          tiff/tiff.cc
  PUBLIC tensorslice::storage
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::isal pugixml::pugixml)
target_include_directories(tensorslice_format PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
