tensorslice_program(tensorslice-server
  SOURCES flags.cc main.cc
  LIBRARIES tensorslice::cpu tensorslice::io tensorslice::process tensorslice::rpc tensorslice::version
            absl::cleanup absl::time CLI11::CLI11)

# CLI11 is slow to optimise, and runs once.
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0)
