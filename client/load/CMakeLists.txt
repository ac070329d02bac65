tensorslice_module(load
  SOURCES compare.cc driver.cc fixture.cc html.cc json.cc load.cc mix.cc page.cc presets.cc rows.cc
          sources.cc tables.cc traffic.cc
  PUBLIC tensorslice::client absl::function_ref absl::time
  PRIVATE tensorslice::io tensorslice::version nlohmann_json::nlohmann_json Threads::Threads)

# These do their work before or after the measurement, and are not worth the time to optimise.
tensorslice_unoptimised(compare.cc fixture.cc html.cc json.cc load.cc mix.cc page.cc tables.cc)
