# generate_from_protos(OUT_SOURCES cpp|grpc PROTO...): runs protoc, and lists what it writes.
function(generate_from_protos out_sources language)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${language})
  file(MAKE_DIRECTORY ${generated})
  set(extension pb)
  if(language STREQUAL "grpc")
    set(extension grpc.pb)
    set(plugin --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  endif()
  list(TRANSFORM ARGN REPLACE "^(.*)\\.proto$" "${generated}/\\1.${extension}.cc" OUTPUT_VARIABLE sources)
  list(TRANSFORM sources REPLACE "\\.cc$" ".h" OUTPUT_VARIABLE headers)
  add_custom_command(
    OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc --proto_path=. --${language}_out=${generated} ${plugin} ${ARGN}
    DEPENDS ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  add_custom_target(tensorslice_generate_${language} DEPENDS ${sources})
  set(${out_sources} ${sources} PARENT_SCOPE)
endfunction()

set(services tensorslice/v1/compute.proto tensorslice/v1/store.proto)
generate_from_protos(message_sources cpp
  ${services} tensorslice/v1/local.proto tensorslice/v1/operation.proto tensorslice/v1/tensor.proto
  codec/standard.proto codec/reflection.proto)
list(POP_BACK message_sources reflection_source)
add_library(tensorslice_messages STATIC ${message_sources})
add_library(tensorslice::messages ALIAS tensorslice_messages)
set_target_properties(tensorslice_messages PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(tensorslice_messages SYSTEM PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/cpp>)
target_link_libraries(tensorslice_messages PUBLIC protobuf::libprotobuf)
# The files that current protoc writes reuse each other's private names.
set_target_properties(tensorslice_messages PROPERTIES UNITY_BUILD OFF)

add_library(tensorslice_reflection STATIC EXCLUDE_FROM_ALL ${reflection_source})
add_library(tensorslice::reflection ALIAS tensorslice_reflection)
target_link_libraries(tensorslice_reflection PUBLIC tensorslice::messages)

# The generated stubs, for the benchmark's peer. The server and the client go by method name.
generate_from_protos(service_sources grpc ${services})
add_library(tensorslice_services STATIC EXCLUDE_FROM_ALL ${service_sources})
add_library(tensorslice::services ALIAS tensorslice_services)
target_include_directories(tensorslice_services SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/grpc)
target_link_libraries(tensorslice_services PUBLIC tensorslice::messages gRPC::grpc++)
# One file, so that gRPC's templates are compiled once.
set_target_properties(tensorslice_services PROPERTIES UNITY_BUILD ON)

add_subdirectory(codec)
add_subdirectory(process)
