tensorslice_module(codec
  SOURCES convert_batch.cc convert_replies.cc message.cc payload.cc status.cc
  PUBLIC tensorslice::types tensorslice::messages gRPC::grpc++)
