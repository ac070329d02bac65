tensorslice_program(wire-driver
  SOURCES driver.cc idle_peer.cc
  LIBRARIES tensorslice::client tensorslice::process tensorslice::services)
