tensorslice_module(host
  SOURCES acceptor.cc allowance.cc http_endpoint.cc listener.cc usage.cc
  PUBLIC tensorslice::io absl::time Threads::Threads)
