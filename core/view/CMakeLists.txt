tensorslice_module(view
  SOURCES axis_groups.cc axis_names.cc batch.cc dialects.cc operation.cc parse_index.cc
          parse_steps.cc range.cc remap.cc scanner.cc steps.cc summary.cc view.cc view_index.cc
  PUBLIC tensorslice::tensor absl::function_ref
  PRIVATE absl::int128)
