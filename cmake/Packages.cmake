# `cpack` makes two Debian packages: tensorslice, and libtensorslice-dev.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "tensorslice maintainers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)

set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME tensorslice)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The programs, and the API's .proto files.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)

# The libraries are static, so nothing can read their dependencies off them.
set(development_needs libabsl-dev)
if(TARGET tensorslice::client)
  # gRPC's package file fails without the two compilers.
  list(APPEND development_needs
    libgrpc++-dev libprotobuf-dev protobuf-compiler protobuf-compiler-grpc)
endif()
if(TARGET tensorslice::core)
  list(APPEND development_needs libhwy-dev libtbb-dev)
endif()
if(TARGET tensorslice::opencl)
  list(APPEND development_needs ocl-icd-opencl-dev)
  set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SUGGESTS opencl-icd)
endif()
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME libtensorslice-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The C++ libraries, their headers and their CMake package.")
list(JOIN development_needs ", " CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS)
set(CPACK_COMPONENT_DEVELOPMENT_DEPENDS programs)

include(CPack)
