// What the server tells Prometheus. Every label's values come from a fixed set, never from a
// caller.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tensorslice::server {

// A number that lives elsewhere, and is read at each scrape. A name that ends in _total makes it a
// counter, and any other a gauge. Metrics that share a name must follow each other.
struct SampledMetric {
  std::string name;
  std::string help;
  std::function<double()> read;
  std::vector<std::pair<std::string, std::string>> labels;
};

// Thread-safe.
class Metrics {
 public:
  // CountCall takes a position in `methods`.
  explicit Metrics(const std::vector<std::string>& methods);
  ~Metrics();

  void CountCall(size_t method, absl::StatusCode code, absl::Duration took);
  void CountQueueWait(absl::Duration waited);

  // Returns all series in Prometheus's text format.
  std::string Render(const std::vector<SampledMetric>& sampled) const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace tensorslice::server
