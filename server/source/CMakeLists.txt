tensorslice_module(source
  SOURCES blob.cc blob_source.cc chunk_cuts.cc chunk_grid.cc chunk_locator.cc chunk_reader.cc
          chunk_supply.cc chunked_array.cc chunked_source.cc file_blob.cc member_blob.cc
          member_checksum.cc remote_blob.cc remote_source.cc seams.cc stored_source.cc
  PUBLIC tensorslice::budget tensorslice::format tensorslice::hdf5 tensorslice::io tensorslice::plan
  PRIVATE tensorslice::decode)
