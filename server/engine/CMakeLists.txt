tensorslice_module(engine
  SOURCES admission.cc inputs.cc job.cc result_stream.cc scheduler.cc stall_watch.cc thread_pool.cc
  PUBLIC tensorslice::source tensorslice::store absl::time
  PRIVATE TBB::tbb Threads::Threads)
