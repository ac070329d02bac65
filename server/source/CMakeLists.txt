tensorslice_module(source SOURCES memory_source.cc PUBLIC tensorslice::plan)
