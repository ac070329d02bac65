tensorslice_module(codec
  SOURCES convert_batch.cc convert_replies.cc convert_steps.cc frames.cc message.cc payload.cc
          status.cc
  PUBLIC tensorslice::types tensorslice::io tensorslice::messages gRPC::grpc++)
