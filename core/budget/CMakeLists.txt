tensorslice_module(budget
  SOURCES admission.cc cache.cc
  PUBLIC tensorslice::tensor absl::function_ref absl::time
  PRIVATE absl::cleanup)
