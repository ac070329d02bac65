tensorslice_module(uploads
  SOURCES staging.cc uploads.cc
  PUBLIC tensorslice::catalog
  PRIVATE Threads::Threads)
