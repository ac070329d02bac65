tensorslice_module(io SOURCES file.cc file_state.cc mapping.cc processor.cc spool.cc PUBLIC tensorslice::tensor)
