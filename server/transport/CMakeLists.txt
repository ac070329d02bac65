# The page's files are built in, as rows of a table.
set(rows "")
foreach(file index.html page.css page.js picture.js)
  file(READ http/page/${file} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS http/page/${file})
  string(REPLACE "index.html" "" path "/${file}")
  string(REGEX REPLACE ".*\\." "" type "${file}")
  string(REPLACE "js" "javascript" type "${type}")
  string(APPEND rows "{\"${path}\", \"text/${type}; charset=utf-8\", R\"page(${text})page\"},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "@rows@" @ONLY)

tensorslice_module(transport
  SOURCES grpc/error_descriptors.cc grpc/reflection_service.cc grpc/service.cc http/peer.cc
          http/site_rules.cc http/transport.cc local/connection.cc local/transport.cc server.cc
          settings.cc
  PUBLIC tensorslice::access tensorslice::plan tensorslice::store tensorslice::telemetry absl::time
  PRIVATE tensorslice::calls tensorslice::reflection tensorslice::version)
target_include_directories(tensorslice_transport PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
