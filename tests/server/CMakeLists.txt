add_subdirectory(store)
add_subdirectory(engine)

tensorslice_preload(slow_disk slow_disk.cc)
