tensorslice_test(client_test
  SOURCES client_test.cc
  LIBRARIES tensorslice::client tensorslice::cpu tensorslice::process tensorslice::transport)

tensorslice_program(scenario-client
  SOURCES scenario_client.cc ${PROJECT_SOURCE_DIR}/client/cli/arguments/token_file.cc
  LIBRARIES tensorslice::client tensorslice::io tensorslice::process)
target_include_directories(scenario-client PRIVATE ${PROJECT_SOURCE_DIR}/client/cli)
target_compile_options(scenario-client PRIVATE -O0)
