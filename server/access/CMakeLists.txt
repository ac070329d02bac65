tensorslice_module(access
  SOURCES certificates.cc tokens.cc
  PUBLIC tensorslice::io
  PRIVATE OpenSSL::SSL)
