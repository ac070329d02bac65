tensorslice_module(client
  SOURCES address.cc attempts.cc batch_conversation.cc channels.cc client.cc
          conversation.cc grpc_call.cc grpc_transport.cc local_call.cc local_connection.cc
          local_transport.cc server_set.cc sink.cc striped_read.cc
  PUBLIC tensorslice::types absl::time
  PRIVATE tensorslice::codec absl::cleanup absl::random_random Threads::Threads)
