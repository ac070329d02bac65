tensorslice_module(hdf5
  SOURCES converted_chunks.cc dataset_index.cc filters.cc protocol.cc reader.cc records.cc worker.cc
          worker_pool.cc
  PUBLIC tensorslice::format absl::time
  PRIVATE tensorslice::io nlohmann_json::nlohmann_json)

# Only this program links libhdf5. The server finds it beside itself.
tensorslice_program(tensorslice-hdf5
  SOURCES helper/answers.cc helper/attributes.cc helper/chunk_places.cc helper/convert.cc
          helper/dataset.cc helper/driver.cc helper/library.cc helper/look_up.cc helper/main.cc
          helper/mappings.cc helper/matlab.cc helper/netcdf.cc helper/sandbox.cc helper/types.cc
          helper/walk.cc filters.cc protocol.cc
  LIBRARIES tensorslice::decode HDF5::HDF5 nlohmann_json::nlohmann_json)
target_include_directories(tensorslice-hdf5 PRIVATE .)
# UBSan's check of virtual calls opens a pipe, which the sandbox forbids.
target_compile_options(tensorslice-hdf5 PRIVATE -fno-sanitize=vptr)
