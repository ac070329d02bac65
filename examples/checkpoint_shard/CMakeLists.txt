cmake_minimum_required(VERSION 3.25)
project(checkpoint_shard LANGUAGES CXX)

if(NOT TARGET tensorslice::client)
  find_package(tensorslice REQUIRED COMPONENTS client)
endif()

add_executable(checkpoint-shard main.cc)
target_link_libraries(checkpoint-shard PRIVATE tensorslice::client absl::synchronization)
