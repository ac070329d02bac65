tensorslice_module(store
  SOURCES mount_point.cc store.cc
  PUBLIC tensorslice::engine tensorslice::joins tensorslice::uploads
  PRIVATE tensorslice::hdf5)
