# Every dependency is found here; none is vendored or downloaded.

# Other packages set this too, and would then change every command at the second configuration.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)

if(NOT TENSORSLICE_CLIENT_ONLY)
  find_package(hwy CONFIG REQUIRED)
  find_package(TBB CONFIG REQUIRED)
  find_package(OpenCL 1.2)
endif()

if(TENSORSLICE_BUILD_PROGRAMS)
  find_package(nlohmann_json CONFIG REQUIRED)
  find_package(pugixml CONFIG REQUIRED)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(isal REQUIRED IMPORTED_TARGET libisal)
endif()

if(TENSORSLICE_BUILD_SERVICE)
  # Current Protobuf must be found through its own package file; Debian's 3.21 has none.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_package(Protobuf MODULE REQUIRED)
  endif()
  find_package(gRPC CONFIG REQUIRED)
endif()

if(tensorslice_builds_command)
  find_package(CLI11 CONFIG REQUIRED)
  find_package(PNG REQUIRED)
endif()

if(tensorslice_builds_server)
  pkg_check_modules(compressors REQUIRED IMPORTED_TARGET blosc libdeflate liblz4 libzstd)
  find_library(SZIP_LIBRARY sz REQUIRED)
  find_library(LZF_LIBRARY lzf REQUIRED)
  find_path(LZF_INCLUDE_DIRECTORY lzf.h PATH_SUFFIXES liblzf REQUIRED)
  find_package(HDF5 1.10.5 REQUIRED COMPONENTS C)
  find_path(BEAST_INCLUDE_DIRECTORY boost/beast.hpp REQUIRED)
  find_package(CURL 7.86 REQUIRED)
  find_package(JPEG REQUIRED)
  find_package(OpenSSL REQUIRED)
  find_package(prometheus-cpp CONFIG REQUIRED)
  find_package(spdlog CONFIG REQUIRED)
endif()

if(TENSORSLICE_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
endif()
