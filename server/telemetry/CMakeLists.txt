tensorslice_module(telemetry
  SOURCES log.cc metrics.cc
  PUBLIC tensorslice::tensor absl::time
  PRIVATE prometheus-cpp::core spdlog::spdlog)
