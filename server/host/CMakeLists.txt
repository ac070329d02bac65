tensorslice_module(host
  SOURCES acceptor.cc allowance.cc listener.cc probe.cc usage.cc
  PUBLIC tensorslice::io absl::time Threads::Threads)
