tensorslice_module(tensor
  SOURCES buffer_pool.cc cast.cc catalog.cc data_type.cc decoding.cc error.cc
          layout.cc percent_coding.cc tensor.cc text.cc
  PUBLIC absl::core_headers absl::inlined_vector absl::status absl::statusor absl::str_format absl::strings
  PRIVATE absl::cord)
