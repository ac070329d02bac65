#include "encode/time_text.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "absl/time/civil_time.h"

namespace tensorslice {
namespace {

constexpr auto kUnits = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"", "generic time units"},
    {"Y", "years"},
    {"M", "months"},
    {"W", "weeks"},
    {"D", "days"},
    {"h", "hours"},
    {"m", "minutes"},
    {"s", "seconds"},
    {"ms", "milliseconds"},
    {"us", "microseconds"},
    {"ns", "nanoseconds"},
    {"ps", "picoseconds"},
    {"fs", "femtoseconds"},
    {"as", "attoseconds"},
});
constexpr int kSecondsPosition = 7;

// Abseil does not pad a year, and NumPy does.
template <typename CivilTime>
std::string AfterEpoch(int64_t count) {
  const CivilTime time = CivilTime(1970) + count;
  const std::string text = absl::FormatCivilTime(time);
  return absl::StrFormat("%04d%s", time.year(),
                         text.substr(std::min(text.find('-', 1), text.size())));
}

}  // namespace

std::string FormatTime(int64_t count, DataType type) {
  constexpr int64_t kLargest = INT64_MAX / 8;  // Years and weeks beyond this overflow a calendar.
  if (count == INT64_MIN) return "NaT";
  const std::string_view unit = UnitOf(type);
  const auto* known = std::ranges::find(kUnits, unit, [](const auto& row) { return row.first; });
  const auto position = static_cast<int>(known - kUnits.begin());
  if (TraitsOf(type).kind == TypeKind::kTimedelta || unit.empty() ||
      ((unit == "Y" || unit == "W") && std::abs(count) > kLargest))
    return absl::StrFormat("%d %s", count, known->second);
  if (unit == "Y") return AfterEpoch<absl::CivilYear>(count);
  if (unit == "M") return AfterEpoch<absl::CivilMonth>(count);
  if (unit == "W" || unit == "D")
    return AfterEpoch<absl::CivilDay>(unit == "W" ? 7 * count : count);
  if (unit == "h") return AfterEpoch<absl::CivilHour>(count);
  if (unit == "m") return AfterEpoch<absl::CivilMinute>(count);
  if (unit == "s") return AfterEpoch<absl::CivilSecond>(count);
  const int digits = 3 * (position - kSecondsPosition);
  int64_t per_second = 1;
  for (int i = 0; i < digits; ++i) per_second *= 10;
  const bool borrows = count % per_second < 0;
  return absl::StrFormat("%s.%0*d",
                         AfterEpoch<absl::CivilSecond>(count / per_second - (borrows ? 1 : 0)),
                         digits, count % per_second + (borrows ? per_second : 0));
}

}  // namespace tensorslice
