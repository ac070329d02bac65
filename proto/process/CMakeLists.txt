tensorslice_module(process SOURCES process.cc PRIVATE absl::synchronization)
