add_subdirectory(tensor)
add_subdirectory(index)
add_subdirectory(plan)
add_subdirectory(cpu)
