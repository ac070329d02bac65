tensorslice_module(remote
  SOURCES aws_secrets.cc aws_settings.cc bucket.cc command.cc credentials.cc
          curl_loop.cc http_attempt.cc http_client.cc location.cc object_blob.cc object_store.cc
          service.cc web_server.cc
  PUBLIC tensorslice::storage absl::time
  PRIVATE absl::cleanup absl::random_random CURL::libcurl nlohmann_json::nlohmann_json
          pugixml::pugixml tensorslice::version)
