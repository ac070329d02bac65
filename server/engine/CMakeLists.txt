tensorslice_module(engine
  SOURCES inputs.cc job.cc result_stream.cc scheduler.cc
  PUBLIC tensorslice::source tensorslice::store
  PRIVATE TBB::tbb Threads::Threads)
