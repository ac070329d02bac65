tensorslice_module(storage
  SOURCES blob.cc fetch.cc file_blob.cc
  PUBLIC tensorslice::budget tensorslice::io)
