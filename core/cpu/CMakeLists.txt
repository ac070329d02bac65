tensorslice_module(cpu
  SOURCES cpu_backend.cc gather.cc kernels.cc row_copy.cc row_cursor.cc shuffle_pattern.cc
          summary/block_adder.cc summary/kernels.cc summary/scalar_totals.cc summary/summarize.cc
          summary/totals.cc summary/walk.cc
  PUBLIC tensorslice::plan
  PRIVATE hwy::hwy TBB::tbb)

# Highway includes each kernels.cc again for each instruction set, by a path relative to this one.
target_include_directories(tensorslice_cpu PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
set_source_files_properties(kernels.cc summary/kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
