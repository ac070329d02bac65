tensorslice_program(device-bench
  SOURCES cases.cc main.cc measure.cc
  LIBRARIES tensorslice::cpu tensorslice_opencl_cases tensorslice_backend_cases)

# `scripts/bench device pack` puts the libraries there. Unlike a RUNPATH, an RPATH also serves the
# libraries' own dependencies.
target_link_options(device-bench PRIVATE "LINKER:--disable-new-dtags")
set_target_properties(device-bench PROPERTIES BUILD_RPATH "$ORIGIN/lib")
