add_subdirectory(source)
add_subdirectory(store)
