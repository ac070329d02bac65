tensorslice_module(reader
  SOURCES cell_loader.cc chunked_array.cc fetch_window.cc grid.cc kept_ranges.cc member_batches.cc
          partition.cc reader.cc schedule.cc seams.cc source.cc summary_reader.cc text_length.cc
  PUBLIC tensorslice::format tensorslice::plan
  PRIVATE tensorslice::decode)
