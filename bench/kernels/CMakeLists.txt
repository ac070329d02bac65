find_package(Eigen3 CONFIG REQUIRED)

# The benchmark is driven from Python, where most peers live; this is the part that it loads.
add_library(tensorslice_kernel_bench MODULE eigen_peer.cc floor.cc subject.cc)
target_link_libraries(tensorslice_kernel_bench
  PRIVATE tensorslice::core Eigen3::Eigen hwy::hwy TBB::tbb)
set_target_properties(tensorslice_kernel_bench PROPERTIES
  OUTPUT_NAME kernel_bench
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
tensorslice_configure(tensorslice_kernel_bench)

# The yardsticks may assume this very CPU. The subject is built as it ships.
# g++ 12 warns falsely about its own AVX-512 header.
set_source_files_properties(eigen_peer.cc floor.cc
  PROPERTIES COMPILE_OPTIONS "-O3;-march=native;$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")
