tensorslice_program(tensorslice
  SOURCES
    arguments.cc command_line.cc element_text.cc excerpt.cc float_text.cc ids.cc local_tensor.cc
    main.cc output_file.cc parser.cc print_tensor.cc progress_bar.cc query_commands.cc
    report.cc result_sink.cc streams.cc time_text.cc token_file.cc transfer_commands.cc unpack.cc
    access_flags.cc load_command.cc load_flags.cc
  LIBRARIES
    tensorslice::client tensorslice::format tensorslice::io tensorslice::load tensorslice::process
    tensorslice::version absl::time CLI11::CLI11 nlohmann_json::nlohmann_json)

# These are slow to optimise, and run once.
tensorslice_unoptimised(access_flags.cc command_line.cc load_command.cc load_flags.cc parser.cc)
