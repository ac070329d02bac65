tensorslice_module(store
  SOURCES aliases.cc catalog.cc directory.cc directory_mount.cc listing.cc mount.cc names.cc
          recent_names.cc search.cc staging.cc store.cc uploads.cc zip_folder.cc
  PUBLIC tensorslice::source
  PRIVATE absl::time Threads::Threads)
