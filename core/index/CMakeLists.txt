tensorslice_module(index
  SOURCES dialects.cc operation.cc parse_index.cc range.cc selection.cc
  PUBLIC tensorslice::tensor
  PRIVATE absl::int128)
