add_subdirectory(remote)

tensorslice_module(mounts
  SOURCES directory.cc directory_mount.cc mount.cc remote_mount.cc zip_folder.cc
  PUBLIC tensorslice::remote
  PRIVATE tensorslice::format)
