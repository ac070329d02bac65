#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <iterator>

#include "absl/time/clock.h"
#include "server/resources.h"
#include "server/usage.h"

namespace tensorslice::server {

namespace {

const double kStartTime = absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch());

auto ReaderOf(const auto& atomic) {
  return [&atomic] { return atomic.load(); };
}

std::vector<SampledMetric> MetricsOfReading(const Store& store) {
  const ChunkCounts& chunks = store.chunk_counts();
  const remote::RequestCounts& remote = store.remote_counts();
  return {
      {"tensorslice_chunks_read_total", "From their files", ReaderOf(chunks.read)},
      {"tensorslice_chunks_decoded_total", "In whole or in part", ReaderOf(chunks.decoded)},
      {"tensorslice_chunk_cache_hits_total", "Chunks that were found decoded",
       ReaderOf(chunks.found_in_cache)},
      {"tensorslice_remote_requests_total", "To buckets and web servers, retries included",
       ReaderOf(remote.requests)},
      {"tensorslice_remote_retries_total", "After a failure that may pass",
       ReaderOf(remote.retries)},
      {"tensorslice_remote_bytes_total", "In the bodies of their responses",
       ReaderOf(remote.received_bytes)},
      {"tensorslice_live_remote_requests", "Under way", ReaderOf(remote.under_way)},
  };
}

}  // namespace

std::map<std::string, double> MetricsOfLoad(const Resources& resources) {
  const ChunkCounts& chunks = resources.store.chunk_counts();
  return {{"process_start_time_seconds", kStartTime},
          {"process_cpu_seconds_total", CpuSeconds()},
          {"process_resident_memory_bytes", ResidentBytes()},
          {"tensorslice_anonymous_memory_bytes", AnonymousBytes()},
          {"tensorslice_chunks_decoded_total", chunks.decoded.load()},
          {"tensorslice_chunk_cache_hits_total", chunks.found_in_cache.load()},
          {"tensorslice_remote_requests_total", resources.store.remote_counts().requests.load()}};
}

std::vector<SampledMetric> SampledMetricsOf(const Resources& resources, const Acceptor& acceptor) {
  const Counts& counts = resources.counts;
  const Admission& admission = *resources.engine.admission;
  const Scheduler& scheduler = resources.engine.scheduler;
  const Backend& backend = scheduler.BackendFor(Work::kBrief);
  const char* const reloads_help = "Attempts, one a second, to reload a file that is unusable";
  std::vector<SampledMetric> metrics = {
      {"tensorslice_info",
       "Always 1",
       [] { return 1; },
       {{"version", TENSORSLICE_VERSION},
        {"device", backend.Describe()},
        {"grpc", grpc::Version()}}},
      {"tensorslice_ready", "0 once it is shutting down", ReaderOf(resources.is_ready)},
      {"tensorslice_threads", "Threads that run kernels",
       [&] { return scheduler.compute_threads(); }},
      {"tensorslice_live_calls", "Calls under way, queued ones included",
       ReaderOf(counts.live_calls)},
      {"tensorslice_queued_calls", "Calls waiting for admission",
       [&] { return admission.queue_length(); }},
      {"tensorslice_tasks", "Tasks waiting for a thread or running",
       [&] { return scheduler.task_count(); }},
      {"tensorslice_reserved_memory_bytes", "Promised to calls",
       [&] {
         const Admission::Usage usage = admission.usage();
         return usage.memory_bytes - usage.cached_bytes;
       }},
      {"tensorslice_cached_memory_bytes",
       "Held by headers, folders and chunks, until calls need it",
       [&] { return admission.usage().cached_bytes; }},
      {"tensorslice_memory_limit_bytes", "The most that is promised",
       [&] { return admission.limits().memory_bytes; }},
      {"tensorslice_reserved_spool_bytes", "Disk promised to large inputs and results",
       [&] { return admission.usage().spool_bytes; }},
      {"tensorslice_spool_limit_bytes", "The most that is promised",
       [&] { return admission.limits().spool_bytes; }},
      {"tensorslice_local_connections", "Open on --local-listen",
       ReaderOf(counts.local_connections)},
      {"tensorslice_shared_memory_bytes", "Local clients' memory that results may have touched",
       [&] { return resources.client_memories.claimed_bytes(); }},
      {"tensorslice_shared_memory_limit_bytes", "Beyond this, results are sent instead",
       [&] { return resources.client_memories.limit(); }},
      {"tensorslice_placed_bytes_total", "Written into local clients' memory",
       ReaderOf(counts.placed_bytes)},
      {"tensorslice_spooled_results_total", "Whose bands did not fit in memory",
       ReaderOf(resources.engine.spooled_results)},
      {"tensorslice_multi_pass_results_total", "Whose bands fit neither memory nor the spool",
       ReaderOf(resources.engine.multi_pass_results)},
      {"tensorslice_anonymous_memory_bytes", "Resident, less mapped files", AnonymousBytes},
      {"tensorslice_sent_bytes_total", "In replies", ReaderOf(counts.sent_bytes)},
      {"tensorslice_received_bytes_total", "In requests", ReaderOf(counts.received_bytes)},
      {"tensorslice_overloaded_total", "Calls refused as OVERLOADED", ReaderOf(counts.overloaded)},
      {"tensorslice_stalled_total", "Calls ended by --stall-timeout", ReaderOf(counts.stalled)},
      {"tensorslice_refused_connections_total", "For lack of descriptors",
       [&] { return acceptor.turned_away(); }},
      {"tensorslice_device_fallbacks_total", "Kernels that the device left to the CPU",
       [&] { return backend.fallback_count(); }},
      {"tensorslice_reload_failures_total",
       reloads_help,
       ReaderOf(resources.credentials.tls_reloads().failures),
       {{"file", "tls"}}},
      {"tensorslice_reload_failures_total",
       reloads_help,
       ReaderOf(resources.credentials.token_reloads().failures),
       {{"file", "tokens"}}},
      {"process_start_time_seconds", "Since 1970", [] { return kStartTime; }},
      {"process_cpu_seconds_total", "User and system time", CpuSeconds},
      {"process_resident_memory_bytes", "Mapped files included", ResidentBytes},
      {"process_open_fds", "Open descriptors", OpenDescriptors},
      {"process_max_fds", "The limit on them", MaxDescriptors},
  };
  std::ranges::move(MetricsOfReading(resources.store), std::back_inserter(metrics));
  return metrics;
}

}  // namespace tensorslice::server
