# What `cmake --install` installs, in two components: `programs` and `development`.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tensorslice)
set(proto_directory ${CMAKE_INSTALL_DATADIR}/tensorslice/proto)

# Adds `library` to the export set `part`, with every library of the project's that it links and
# that no earlier part has. Of their headers, only <tensorslice/...> are public.
function(tensorslice_install_library part library)
  if(NOT library MATCHES "^(\\$<LINK_ONLY:)?tensorslice::([a-z_]+)")
    return()
  endif()
  set(name ${CMAKE_MATCH_2})
  set(target tensorslice_${name})
  get_target_property(installed ${target} EXPORT_NAME)
  if(installed)
    return()
  endif()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${target} EXPORT ${part}
    ARCHIVE COMPONENT development
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

  get_target_property(directory ${target} SOURCE_DIR)
  if(EXISTS ${directory}/include/tensorslice)
    install(DIRECTORY ${directory}/include/tensorslice TYPE INCLUDE COMPONENT development
      PATTERN internal EXCLUDE)
  endif()
  get_target_property(dependencies ${target} INTERFACE_LINK_LIBRARIES)
  foreach(dependency IN LISTS dependencies)
    tensorslice_install_library(${part} ${dependency})
  endforeach()
endfunction()

# Each part has a file of its own, so that using one needs only that part's dependencies.
foreach(part types client core opencl)
  if(TARGET tensorslice::${part})
    tensorslice_install_library(${part} tensorslice::${part})
    install(EXPORT ${part} NAMESPACE tensorslice:: FILE tensorslice-${part}-targets.cmake
      DESTINATION ${package_directory} COMPONENT development)
  endif()
endforeach()

configure_package_config_file(cmake/tensorslice-config.cmake.in tensorslice-config.cmake
  INSTALL_DESTINATION ${package_directory} PATH_VARS proto_directory)
write_basic_package_version_file(tensorslice-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tensorslice-config.cmake
              ${PROJECT_BINARY_DIR}/tensorslice-config-version.cmake
  DESTINATION ${package_directory} COMPONENT development)

foreach(program tensorslice tensorslice-hdf5 tensorslice-server)
  if(TARGET ${program})
    # Libraries from outside the system's directories are still found after installing.
    set_target_properties(${program} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${program} COMPONENT programs)
  endif()
endforeach()
if(TARGET tensorslice)
  install(FILES client/cli/completion/tensorslice.bash RENAME tensorslice
    DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT programs)
  install(FILES client/cli/completion/tensorslice.zsh RENAME _tensorslice
    DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions COMPONENT programs)
endif()
install(DIRECTORY proto/tensorslice DESTINATION ${proto_directory} COMPONENT programs)

install(FILES LICENSE RENAME copyright
  DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/tensorslice COMPONENT programs)
install(FILES LICENSE RENAME copyright
  DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/libtensorslice-dev COMPONENT development)
