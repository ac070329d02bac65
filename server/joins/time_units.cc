#include "time_units.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/ascii.h"
#include "absl/time/civil_time.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

enum class Calendar : uint8_t {
  kStandard,
  kProleptic,
  kJulian,
  kNoLeap,
  kAllLeap,
  kThirtyDayMonths
};

constexpr int64_t kSecond = 1'000'000'000;  // Times are in nanoseconds.
constexpr int64_t kMinute = 60 * kSecond;
constexpr int64_t kHour = 60 * kMinute;
constexpr int64_t kDay = 24 * kHour;

template <typename T, size_t kCount>
std::optional<T> ValueNamed(const std::array<std::pair<std::string_view, T>, kCount>& table,
                            std::string_view name) {
  const auto found = std::ranges::find(table, name, &std::pair<std::string_view, T>::first);
  return found != table.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Calendar> CalendarNamed(const std::string& name) {
  using enum Calendar;
  constexpr auto kNames =
      std::to_array<std::pair<std::string_view, Calendar>>({{"", kStandard},
                                                            {"standard", kStandard},
                                                            {"gregorian", kStandard},
                                                            {"proleptic_gregorian", kProleptic},
                                                            {"julian", kJulian},
                                                            {"noleap", kNoLeap},
                                                            {"no_leap", kNoLeap},
                                                            {"365_day", kNoLeap},
                                                            {"all_leap", kAllLeap},
                                                            {"366_day", kAllLeap},
                                                            {"360_day", kThirtyDayMonths}});
  return ValueNamed(kNames, absl::AsciiStrToLower(name));
}

// Months and years have a length only where they are all alike.
std::optional<int64_t> UnitNamed(std::string_view name, Calendar calendar) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, int64_t>>(
      {{"week", 7 * kDay},      {"day", kDay},       {"d", kDay},
       {"hour", kHour},         {"hr", kHour},       {"h", kHour},
       {"minute", kMinute},     {"min", kMinute},    {"second", kSecond},
       {"sec", kSecond},        {"s", kSecond},      {"millisecond", 1'000'000},
       {"millisec", 1'000'000}, {"msec", 1'000'000}, {"ms", 1'000'000},
       {"microsecond", 1000},   {"microsec", 1000},  {"us", 1000},
       {"nanosecond", 1},       {"ns", 1},           {"common_year", 365 * kDay}});
  if (const auto exact = ValueNamed(kUnits, name)) return exact;
  if (name.ends_with('s')) name.remove_suffix(1);
  if (name == "month" && calendar == Calendar::kThirtyDayMonths) return 30 * kDay;
  return ValueNamed(kUnits, name);
}

struct Date {
  int64_t year = 0;
  int64_t month = 1;
  int64_t day = 1;

  auto operator<=>(const Date&) const = default;
};

constexpr Date kFirstGregorianDay{1582, 10, 15};

// Counts from a day of the calendar's own choice, but the standard and the proleptic one agree.
std::optional<int64_t> DayNumberOf(Date date, Calendar calendar) {
  std::array<int64_t, 12> lengths = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  if (date.month < 1 || date.month > 12 || date.day < 1) return std::nullopt;
  if (calendar == Calendar::kProleptic ||
      (calendar == Calendar::kStandard && date >= kFirstGregorianDay)) {
    const absl::CivilDay day(date.year, date.month, date.day);
    return day.day() == date.day ? std::optional(day - absl::CivilDay(0, 1, 1)) : std::nullopt;
  }
  int64_t days = 0;
  if (calendar == Calendar::kStandard || calendar == Calendar::kJulian) {
    constexpr int64_t kJulianLead = 2;  // Its year 0 began this many days before the Gregorian one.
    if (date.year < 0) ++date.year;     // As these calendars are written, they have no year 0.
    days = ((date.year + 3) >> 2) - kJulianLead + date.year * 365;
    if (date.year % 4 == 0) ++lengths[1];
  } else {
    if (calendar == Calendar::kAllLeap) ++lengths[1];
    if (calendar == Calendar::kThirtyDayMonths) lengths.fill(30);
    days = date.year * std::reduce(lengths.begin(), lengths.end());
  }
  if (date.day > lengths[date.month - 1]) return std::nullopt;
  return days + std::reduce(lengths.begin(), lengths.begin() + date.month - 1) + date.day - 1;
}

struct TimeUnits {
  int64_t unit;
  Date date;
  absl::int128 epoch;
};

// Reads "UNIT since Y[-M[-D]][ h[:m[:s[.f]]]][ ZONE]", in lower case.
class TimeUnitsParser {
 public:
  explicit TimeUnitsParser(std::string_view text) : rest_(text) {}

  std::optional<TimeUnits> Parse(Calendar calendar) {
    const std::optional<int64_t> unit = UnitNamed(rest_.substr(0, rest_.find(' ')), calendar);
    rest_.remove_prefix(std::min(rest_.find(' '), rest_.size()));
    if (!unit || !Take("since")) return std::nullopt;
    const Date date = TakeDate();
    const int64_t time = TakeTimeOfDay();
    const int64_t zone = TakeZone();
    const std::optional<int64_t> day = DayNumberOf(date, calendar);
    if (!day || !is_sound_ || !rest_.empty()) return std::nullopt;
    return TimeUnits{*unit, date, absl::int128(*day) * kDay + time - zone};
  }

 private:
  // Skips spaces first.
  bool Take(std::string_view text) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  size_t DigitCount() {
    Take("");
    return std::min(rest_.find_first_not_of("0123456789"), rest_.size());
  }

  int64_t TakeNumber(size_t most_digits) {
    const size_t count = std::min(DigitCount(), most_digits);
    is_sound_ &= count > 0;
    int64_t number = 0;
    for (const char digit : rest_.substr(0, count)) number = 10 * number + (digit - '0');
    rest_.remove_prefix(count);
    return number;
  }

  Date TakeDate() {
    if (DigitCount() == 8) return {TakeNumber(4), TakeNumber(2), TakeNumber(2)};
    Date date{Take("-") ? -TakeNumber(7) : TakeNumber(7)};
    for (int64_t* part : {&date.month, &date.day}) {
      if (Take("-") || Take("/")) *part = TakeNumber(2);
    }
    return date;
  }

  int64_t TakeClock() {
    int64_t time = TakeNumber(2) * kHour;
    for (const int64_t unit : {kMinute, kSecond}) {
      if (Take(":") || (!rest_.empty() && absl::ascii_isdigit(rest_.front())))
        time += TakeNumber(2) * unit;
    }
    return time;
  }

  int64_t TakeTimeOfDay() {
    if (!Take("t") && !Take("_") && DigitCount() == 0) return 0;
    int64_t time = TakeClock();
    if (!Take(".")) return time;
    for (int64_t unit = kSecond / 10; !rest_.empty() && absl::ascii_isdigit(rest_.front());
         unit /= 10)
      time += TakeNumber(1) * unit;
    return time;
  }

  int64_t TakeZone() {
    if (Take("z") || Take("utc") || Take("gmt")) Take("");
    if (Take("-")) return -TakeClock();
    return Take("+") || DigitCount() > 0 ? TakeClock() : 0;
  }

  std::string_view rest_;
  bool is_sound_ = true;
};

std::optional<TimeUnits> TimeUnitsOf(const format::Meaning& meaning) {
  const std::optional<Calendar> calendar = CalendarNamed(meaning.calendar);
  const std::string text = absl::AsciiStrToLower(meaning.units);
  return calendar ? TimeUnitsParser(text).Parse(*calendar) : std::nullopt;
}

absl::Status Differ(const char* what, const std::string& first, const std::string& own) {
  const auto spell = [](const std::string& text) { return text.empty() ? "none" : Quote(text); };
  return Error(ErrorReason::kMembersDiffer, "their %s are %s and %s", what, spell(first),
               spell(own));
}

}  // namespace

absl::StatusOr<std::optional<Recount>> RecountInto(const format::Meaning& first,
                                                   const format::Meaning& own) {
  if (first.units == own.units && first.calendar == own.calendar) return std::nullopt;
  const std::optional<TimeUnits> to = TimeUnitsOf(first);
  const std::optional<TimeUnits> from = TimeUnitsOf(own);
  const std::optional<Calendar> calendar = CalendarNamed(first.calendar);
  const std::optional<Calendar> own_calendar = CalendarNamed(own.calendar);
  const bool are_gregorian = to && from &&
                             std::max(calendar, own_calendar) <= Calendar::kProleptic &&
                             std::min(to->date, from->date) >= kFirstGregorianDay;
  if (first.calendar != own.calendar && (!calendar || calendar != own_calendar) && !are_gregorian)
    return Differ("calendars", first.calendar, own.calendar);
  if (first.units == own.units) return std::nullopt;
  if (!to || !from) return Differ("units", first.units, own.units);
  const absl::int128 lead = from->epoch - to->epoch;
  const int64_t common = std::gcd(to->unit, from->unit);
  const int64_t tick = std::gcd(common, static_cast<int64_t>(lead % common));
  if (const absl::int128 shift = lead / tick; shift > INT64_MIN && shift <= INT64_MAX) {
    const Recount recount{from->unit / tick, static_cast<int64_t>(shift), to->unit / tick};
    return recount == Recount() ? std::nullopt : std::optional(recount);
  }
  return Differ("units", first.units, own.units);
}

}  // namespace tensorslice::server
