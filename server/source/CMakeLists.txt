tensorslice_module(source
  SOURCES blob.cc blob_source.cc chunk_cuts.cc chunk_grid.cc chunk_reader.cc chunked_source.cc
          file_blob.cc member_blob.cc seams.cc stored_source.cc
  PUBLIC tensorslice::budget tensorslice::format tensorslice::io tensorslice::plan
  PRIVATE tensorslice::decode)
