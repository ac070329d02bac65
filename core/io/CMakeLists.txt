tensorslice_module(io SOURCES file.cc mapping.cc PUBLIC tensorslice::tensor)
