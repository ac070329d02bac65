include(GoogleTest)

add_library(tensorslice_test_support INTERFACE)
target_include_directories(tensorslice_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tensorslice_test_support INTERFACE tensorslice::types GTest::gmock)

# tensorslice_test(NAME SOURCES ... LIBRARIES ...)
function(tensorslice_test name)
  tensorslice_program(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tensorslice_test_support GTest::gtest_main)
  # Optimising GoogleTest's macros would take longer than the tests themselves.
  target_compile_options(${name} PRIVATE -O0)
  # An impossible allocation must fail under AddressSanitizer as it does without.
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 300 ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
endfunction()

# tensorslice_preload(NAME SOURCE): a library for LD_PRELOAD. The server's own children inherit it,
# so it must not bring a sanitizer along.
function(tensorslice_preload name source)
  add_library(${name} MODULE ${source})
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  tensorslice_configure(${name})
endfunction()

add_subdirectory(core)
if(TENSORSLICE_BUILD_SERVICE)
  add_subdirectory(proto)
  add_subdirectory(server)
  add_subdirectory(client)
  add_subdirectory(fuzz)
endif()
