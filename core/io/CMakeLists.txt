tensorslice_module(io SOURCES file.cc file_state.cc mapping.cc processor.cc PUBLIC tensorslice::tensor)
