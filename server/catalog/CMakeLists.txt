tensorslice_module(catalog
  SOURCES catalog.cc entries.cc folder_match.cc links.cc listing.cc listing_walk.cc lookup.cc
          names.cc pages.cc recent_names.cc resolver.cc trail.cc virtual_array.cc
          virtual_placement.cc virtual_selections.cc
  PUBLIC tensorslice::mounts tensorslice::reader)
