tensorslice_module(catalog
  SOURCES catalog.cc entries.cc links.cc listing.cc lookup.cc names.cc recent_names.cc
          resolver.cc
  PUBLIC tensorslice::mounts tensorslice::reader)
