// A report's figures as people read them. The terminal and the HTML page show the same tables.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "load/report.h"

namespace tensorslice::load {

struct NamedPercentile {
  const char* name;
  double percent;
};

inline constexpr auto kPercentiles = std::to_array<NamedPercentile>(
    {{"p50", 50}, {"p90", 90}, {"p99", 99}, {"p99.9", 99.9}, {"p99.99", 99.99}, {"max", 100}});

// Cells hold no control characters. The first cell of each row names that row.
struct Table {
  enum class Kind : uint8_t {
    kFigures,  // The first row holds headings, and the others hold numbers.
    kProse,    // There are no headings.
  };

  Kind kind;
  std::vector<std::vector<std::string>> rows;
};

std::vector<Table> Tabulate(const Report& report);

std::string ToText(const Table& table);

// Returns "passed", "failed", "inconclusive" or "interrupted".
const char* VerdictOf(const Report& report);

// Returns the sentence that a search ends in, unescaped, or nothing if there was no search.
std::string ConclusionOf(const Report& report);

// These return unescaped text too.
std::string FormatDate(absl::Time time);
std::string DescribePace(const Pace& pace);
std::string DescribeCpu(const ServerInfo& server);
std::string DescribeOwnCpu();
std::string TransportOf(const std::string& address, const ClientOptions& options);

// Formats to three significant digits, but never coarser than whole numbers: "0.412", "41.2",
// "41234".
std::string FormatNumber(double value);

// Returns text such as "0.412 ms" or "1.50 s".
std::string FormatTime(absl::Duration time);

inline std::optional<double> InMilliseconds(std::optional<absl::Duration> time) {
  return time ? std::optional(absl::ToDoubleMilliseconds(*time)) : std::nullopt;
}

std::string FormatByteRate(double bytes_per_second);

std::string ProgressLine(std::string_view phase, absl::Duration duration, const Snapshot& snapshot,
                         int64_t errors);

}  // namespace tensorslice::load
