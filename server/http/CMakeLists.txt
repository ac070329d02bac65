tensorslice_module(http
  SOURCES connection.cc message.cc server.cc
  PUBLIC tensorslice::host
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::SSL)
target_include_directories(tensorslice_http SYSTEM PRIVATE ${BEAST_INCLUDE_DIRECTORY})
