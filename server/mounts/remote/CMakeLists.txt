tensorslice_module(remote
  SOURCES aws_settings.cc bucket.cc credentials.cc http_attempt.cc http_client.cc location.cc
          object_blob.cc object_store.cc web_server.cc
  PUBLIC tensorslice::storage absl::time
  PRIVATE absl::random_random CURL::libcurl pugixml::pugixml tensorslice::version)
