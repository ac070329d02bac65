tensorslice_module(engine
  SOURCES bands.cc inputs.cc job.cc open_sources.cc request.cc result_stream.cc scheduler.cc stall_watch.cc
          step_chain.cc thread_pool.cc
  PUBLIC tensorslice::reader absl::time
  PRIVATE absl::cleanup absl::flat_hash_set TBB::tbb Threads::Threads)
