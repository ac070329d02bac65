# The command prints its own completion, so that is built in.
foreach(shell bash zsh)
  file(READ completion/tensorslice.${shell} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS completion/tensorslice.${shell})
  file(CONFIGURE OUTPUT completion.${shell}.inc CONTENT "R\"shell(@text@)shell\"\n" @ONLY)
endforeach()

tensorslice_program(tensorslice
  SOURCES
    access_flags.cc arguments.cc colormap.cc command_line.cc csv_sink.cc decoding_cost.cc
    element_text.cc excerpt.cc float_text.cc id_text.cc ids.cc list_command.cc load_command.cc
    load_flags.cc local_tensor.cc main.cc name_pattern.cc nearest_name.cc needed_part.cc numbers.cc
    output_file.cc parser.cc png_sink.cc print_tensor.cc progress_bar.cc query_commands.cc report.cc
    result_sink.cc show_command.cc streams.cc subject.cc summary.cc time_text.cc token_file.cc
    transfer_commands.cc unpack.cc
  LIBRARIES
    tensorslice::client tensorslice::format tensorslice::io tensorslice::load tensorslice::process
    tensorslice::version absl::time CLI11::CLI11 nlohmann_json::nlohmann_json PNG::PNG)
target_include_directories(tensorslice PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# These are slow to optimise, and run once.
tensorslice_unoptimised(access_flags.cc command_line.cc load_command.cc load_flags.cc parser.cc)
