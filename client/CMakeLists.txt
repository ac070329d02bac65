add_subdirectory(library)
add_subdirectory(load)
add_subdirectory(cli)
