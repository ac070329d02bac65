# Only scripts/fuzz builds this, with clang. It is always declared, so that the linters see it.
tensorslice_program(tensorslice-fuzz
  SOURCES archives.cc conventions.cc files.cc frames.cc images.cc index_text.cc main.cc
          mutate_message.cc request.cc wire.cc zarr.cc ../../server/joins/time_units.cc
  LIBRARIES tensorslice::codec tensorslice::core tensorslice::decode tensorslice::engine
            tensorslice::format tensorslice_slice_model nlohmann_json::nlohmann_json)
set_target_properties(tensorslice-fuzz PROPERTIES EXCLUDE_FROM_ALL ON)
target_link_options(tensorslice-fuzz PRIVATE -fsanitize=fuzzer)
