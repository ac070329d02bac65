tensorslice_module(plan
  SOURCES footprint.cc plan.cc strided_copy.cc
  PUBLIC tensorslice::index absl::function_ref)
