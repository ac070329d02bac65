tensorslice_module(store
  SOURCES aliases.cc catalog.cc directory.cc directory_mount.cc listing.cc mount.cc names.cc
          one_entry_mount.cc origin.cc recent_names.cc remote_index.cc remote_mount.cc search.cc
          staging.cc store.cc uploads.cc zip_folder.cc
  PUBLIC tensorslice::engine tensorslice::hdf5 tensorslice::remote
  PRIVATE absl::time Threads::Threads)
