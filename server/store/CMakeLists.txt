tensorslice_module(store
  SOURCES catalog.cc file_source.cc listing.cc names.cc open_file.cc pieces.cc spool.cc staging.cc
          store.cc tree.cc upload_format.cc uploads.cc windows.cc
  PUBLIC tensorslice::source
  PRIVATE tensorslice::format tensorslice::io absl::time Threads::Threads)
