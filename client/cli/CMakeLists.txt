# The command prints its own completion, so that is built in.
foreach(shell bash zsh)
  file(READ completion/tensorslice.${shell} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS completion/tensorslice.${shell})
  file(CONFIGURE OUTPUT completion.${shell}.inc CONTENT "R\"shell(@text@)shell\"\n" @ONLY)
endforeach()

tensorslice_program(tensorslice
  SOURCES
    main.cc streams.cc
    arguments/access_flags.cc arguments/command_line.cc arguments/id_text.cc arguments/ids.cc
    arguments/load_flags.cc arguments/parser.cc arguments/token_file.cc arguments/values.cc
    commands/decoding_cost.cc commands/list_command.cc commands/load_command.cc
    commands/local_tensor.cc commands/name_pattern.cc commands/nearest_name.cc
    commands/query_commands.cc commands/show_command.cc commands/subject.cc
    commands/transfer_commands.cc
    output/drawing.cc output/element_text.cc output/file_format.cc output/output_file.cc
    output/print_tensor.cc output/progress_bar.cc output/report.cc output/string_text.cc
  LIBRARIES
    tensorslice::client tensorslice::encode tensorslice::load tensorslice::process
    tensorslice::reader tensorslice::version absl::time CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(tensorslice PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})

# These are slow to optimise, and run once.
tensorslice_unoptimised(
  arguments/access_flags.cc arguments/command_line.cc arguments/load_flags.cc arguments/parser.cc
  commands/load_command.cc)
