tensorslice_module(index
  SOURCES batch.cc dialects.cc operation.cc parse_index.cc range.cc selection.cc
  PUBLIC tensorslice::tensor
  PRIVATE absl::int128)
