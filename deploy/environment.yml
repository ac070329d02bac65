# The current set: what the container image, the wheel and scripts/test-current build with.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Tools
  - binutils=2.46.1
  - cmake=4.4.4
  - gxx=16.2.0
  - ninja=1.13.2
  - pkg-config=0.29.2
  - sysroot_linux-64=2.28 # The oldest C library that the wheel runs on.
  # Libraries
  - blosc=1.21.6
  - cli11=2.7.2
  - hdf5=2.2.0=nompi*
  - isa-l=2.32.1
  - libabseil=20260526.0
  - libaec=1.1.5
  - libboost-headers=1.91.0
  - libcurl=8.23.0
  - libdeflate=1.26
  - libgrpc=1.83.1
  - libhwy=1.4.0
  - libjpeg-turbo=3.2.0
  - liblzf=3.6
  - libpng=1.6.59
  - libprotobuf=7.35.1
  - lz4-c=1.10.0
  - nlohmann_json=3.12.0
  - ocl-icd=2.3.4
  - opencl-headers=2025.06.13
  - prometheus-cpp=1.3.0
  - pugixml=1.15
  - spdlog=1.17.0
  - tbb-devel=2023.1.0
  - zlib=1.3.2
  - zstd=1.5.7
  # For the tests and benchmarks
  - eigen=5.0.1
  - gmock=1.17.0
  - gtest=1.17.0
