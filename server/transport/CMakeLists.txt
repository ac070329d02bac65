tensorslice_module(transport
  SOURCES grpc/reflection_service.cc grpc/service.cc local/connection.cc local/transport.cc server.cc
          settings.cc
  PUBLIC tensorslice::access tensorslice::plan tensorslice::store tensorslice::telemetry absl::time
  PRIVATE tensorslice::calls tensorslice::reflection tensorslice::version)
target_include_directories(tensorslice_transport PRIVATE .)
