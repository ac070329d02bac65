tensorslice_module(store
  SOURCES catalog.cc directory.cc directory_mount.cc listing.cc mount.cc names.cc recent_names.cc staging.cc store.cc
          uploads.cc
  PUBLIC tensorslice::source
  PRIVATE absl::time Threads::Threads)
