# How the project's own targets are declared.

function(tensorslice_configure target)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor -Wimplicit-fallthrough
    -Wno-missing-field-initializers
    $<$<AND:$<BOOL:${CMAKE_UNITY_BUILD}>,$<CXX_COMPILER_ID:GNU>>:-Wno-subobject-linkage>
    $<$<BOOL:${TENSORSLICE_WARNINGS_AS_ERRORS}>:-Werror>
    # A fused multiply-add would change the bits of a range.
    -ffp-contract=off)
endfunction()

# tensorslice_module(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...])
#
# Declares the library tensorslice::NAME. Other targets see only its include/ directory, so a
# wrong include fails to build.
function(tensorslice_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  set(target tensorslice_${name})
  add_library(${target} STATIC ${arg_SOURCES})
  add_library(tensorslice::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${target} PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  tensorslice_configure(${target})
endfunction()

# tensorslice_program(NAME SOURCES ... LIBRARIES ...)
function(tensorslice_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
  tensorslice_configure(${name})
endfunction()

# tensorslice_unoptimised(SOURCE...)
#
# An option of its own takes a file out of its module's unity build. That would only cost the linter
# time, so scripts/lint leaves it in. The linker may take its slow copies of templates, std::string's
# too, for the whole program, so the server has no such file.
function(tensorslice_unoptimised)
  if(NOT TENSORSLICE_LINTING)
    set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O0)
  endif()
endfunction()
