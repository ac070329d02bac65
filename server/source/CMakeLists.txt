tensorslice_module(source
  SOURCES blob_source.cc file_blob.cc
  PUBLIC tensorslice::budget tensorslice::format tensorslice::io tensorslice::plan)
