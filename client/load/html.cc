// A report as a page.
#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/str_format.h"
#include "load/report.h"
#include "page.h"

namespace tensorslice::load {
namespace {

std::optional<double> Milliseconds(const Histogram& histogram, double percent) {
  return InMilliseconds(histogram.SupportedPercentile(percent));
}

std::string PlotsOverTime(const Measurement& measured) {
  std::vector<Series> requests = {{"answered"}, {"failed"}};
  std::vector<Series> bytes = {{""}};
  std::vector<Series> latency = {{"p50"}, {"p99"}, {"max"}};
  // What is left after the last whole interval joins it: alone it would make a wild rate.
  const size_t count = std::max<int64_t>(measured.elapsed / measured.interval, 1);
  std::vector<Tally> tallies(count);
  for (size_t i = 0; i < measured.timeline.size(); ++i) {
    tallies[std::min(i, count - 1)].Merge(measured.timeline[i]);
  }
  const double elapsed = absl::ToDoubleSeconds(measured.elapsed);
  double begin = 0;
  for (const Tally& tally : tallies) {
    const double end =
        &tally == &tallies.back() ? elapsed : begin + absl::ToDoubleSeconds(measured.interval);
    const double middle = (begin + end) / 2;
    const auto rate = [&](int64_t amount) { return static_cast<double>(amount) / (end - begin); };
    requests[0].points.push_back({middle, rate(tally.requests)});
    requests[1].points.push_back({middle, rate(tally.errors)});
    bytes[0].points.push_back({middle, rate(tally.bytes) / (1U << 20U)});
    latency[0].points.push_back({middle, Milliseconds(tally.latency, 50)});
    latency[1].points.push_back({middle, Milliseconds(tally.latency, 99)});
    latency[2].points.push_back({middle, Milliseconds(tally.latency, 100)});
    begin = end;
  }
  const Axis time = LinearAxis(requests[0].points.back().x, " s");
  return Plot("Requests a second", time, requests, /*logarithmic=*/false) +
         Plot("MiB a second", time, bytes, /*logarithmic=*/false) +
         Plot("Latency over time, ms", time, latency, /*logarithmic=*/true);
}

std::string PlotOfPercentiles(const Tally& total) {
  constexpr int kStepsToANine = 20;
  std::vector<Series> lines = {{"whole answer"}, {"first chunk"}};
  for (int step = 0; step <= 4 * kStepsToANine; ++step) {
    const double x = static_cast<double>(step) / kStepsToANine;
    const double percent = 100 * (1 - std::pow(10, -x));
    lines[0].points.push_back({x, Milliseconds(total.latency, percent)});
    lines[1].points.push_back({x, Milliseconds(total.first_chunk, percent)});
  }
  return Plot("Latency by percentile, ms", AxisOfNines(), lines, /*logarithmic=*/true);
}

std::string PlotOfSearch(const Report& report) {
  std::vector<Trial> trials = report.trials;
  std::ranges::sort(trials, {}, &Trial::rate);
  const Axis rates = LinearAxis(trials.back().rate, "/s");
  const std::optional<double> limit = InMilliseconds(report.options.thresholds.max_p99);
  std::vector<Series> lines = {
      {"p50"}, {"p99"}, {"limit", {{0, limit}, {rates.ticks.back().value, limit}}}};
  for (const Trial& trial : trials) {
    lines[0].points.push_back({trial.rate, InMilliseconds(trial.p50)});
    lines[1].points.push_back({trial.rate, InMilliseconds(trial.p99)});
  }
  return Plot("Latency by rate, ms", rates, lines, /*logarithmic=*/true);
}

}  // namespace

std::string ToHtml(const Report& report) {
  const Measurement& measured = report.measurement;
  std::string body;
  for (const Table& table : Tabulate(report)) body += ToHtml(table);
  if (measured.elapsed > absl::ZeroDuration()) {
    body += "<div class=\"plots\">\n" + (report.trials.empty() ? "" : PlotOfSearch(report)) +
            PlotsOverTime(measured) + PlotOfPercentiles(measured.total) + "</div>\n";
  }
  if (const std::string conclusion = ConclusionOf(report); !conclusion.empty())
    body += "<p class=\"conclusion\">" + EscapeHtml(conclusion) + "</p>\n";
  return Page(absl::StrFormat(R"(<span class="%1$s">%1$s</span>)", VerdictOf(report)), body);
}

}  // namespace tensorslice::load
