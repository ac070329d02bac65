tensorslice_module(client
  SOURCES address.cc batch_conversation.cc call.cc client.cc connection.cc conversation.cc
          retry_policy.cc server_set.cc sink.cc
  PUBLIC tensorslice::types absl::time
  PRIVATE tensorslice::codec absl::cleanup absl::random_random Threads::Threads)
