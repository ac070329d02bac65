#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <atomic>

namespace tensorslice::server {
namespace {

constexpr size_t kCodeCount = static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1;

prometheus::Histogram::BucketBoundaries SecondsBuckets() {
  return {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
          0.1,    0.25,    0.5,    1,     2.5,    5,     10,   30,    120};
}

void AppendSample(const SampledMetric& source, std::vector<prometheus::MetricFamily>& families) {
  if (families.empty() || families.back().name != source.name) {
    families.push_back({source.name, source.help,
                        source.name.ends_with("_total") ? prometheus::MetricType::Counter
                                                        : prometheus::MetricType::Gauge});
  }
  prometheus::ClientMetric& metric = families.back().metric.emplace_back();
  for (const auto& [name, value] : source.labels) metric.label.push_back({name, value});
  metric.counter.value = metric.gauge.value = source.read();
}

}  // namespace

struct Metrics::Series {
  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& calls = prometheus::BuildCounter()
                                                       .Name("tensorslice_calls_total")
                                                       .Help("Calls that have ended")
                                                       .Register(registry);
  prometheus::Family<prometheus::Histogram>& durations =
      prometheus::BuildHistogram()
          .Name("tensorslice_call_duration_seconds")
          .Help("From a call's arrival to its end")
          .Register(registry);
  prometheus::Histogram& queue_wait = prometheus::BuildHistogram()
                                          .Name("tensorslice_queue_wait_seconds")
                                          .Help("Spent waiting for admission")
                                          .Register(registry)
                                          .Add({}, SecondsBuckets());

  // Finding a series by its labels costs more than a small call's work.
  struct OfMethod {
    std::string name;
    prometheus::Histogram& duration;
    std::array<std::atomic<prometheus::Counter*>, kCodeCount> calls{};
  };
  std::vector<std::unique_ptr<OfMethod>> of_method;
};

Metrics::Metrics(const std::vector<std::string>& methods) : series_(std::make_unique<Series>()) {
  for (const std::string& name : methods) {
    series_->of_method.push_back(std::make_unique<Series::OfMethod>(
        name, series_->durations.Add({{"method", name}}, SecondsBuckets())));
  }
}

Metrics::~Metrics() = default;

void Metrics::CountCall(size_t method, absl::StatusCode code, absl::Duration took) {
  Series::OfMethod& series = *series_->of_method[method];
  std::atomic<prometheus::Counter*>& counter = series.calls[static_cast<size_t>(code)];
  if (counter == nullptr) {
    counter =
        &series_->calls.Add({{"method", series.name}, {"code", absl::StatusCodeToString(code)}});
  }
  counter.load()->Increment();
  series.duration.Observe(absl::ToDoubleSeconds(took));
}

void Metrics::CountQueueWait(absl::Duration waited) {
  series_->queue_wait.Observe(absl::ToDoubleSeconds(waited));
}

std::string Metrics::Render(const std::vector<SampledMetric>& sampled) const {
  std::vector<prometheus::MetricFamily> families = series_->registry.Collect();
  for (const SampledMetric& source : sampled) AppendSample(source, families);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace tensorslice::server
