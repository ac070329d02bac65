tensorslice_program(tensorslice-server
  SOURCES flags.cc main.cc
  LIBRARIES tensorslice::cpu tensorslice::io tensorslice::process tensorslice::rpc tensorslice::version
            absl::cleanup absl::time CLI11::CLI11)
