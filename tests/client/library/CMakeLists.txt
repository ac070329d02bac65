tensorslice_test(client_test
  SOURCES client_test.cc
  LIBRARIES tensorslice::client tensorslice::cpu tensorslice::process tensorslice::rpc)
