tensorslice_program(wire-driver
  SOURCES driver.cc idle_peer.cc
  LIBRARIES tensorslice::client tensorslice::process tensorslice::services)

tensorslice_program(bare-http SOURCES bare_http.cc LIBRARIES Threads::Threads)
target_include_directories(bare-http SYSTEM PRIVATE ${BEAST_INCLUDE_DIRECTORY})
