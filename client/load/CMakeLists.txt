tensorslice_module(load
  SOURCES driver.cc fixture.cc html.cc json.cc load.cc presets.cc sources.cc tables.cc traffic.cc
  PUBLIC tensorslice::client absl::function_ref absl::time
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads)

# These do their work before or after the measurement, and are not worth the time to optimise.
tensorslice_unoptimised(fixture.cc html.cc json.cc load.cc tables.cc)
