// Reads the values of command-line arguments. Numbers are exact, or refused.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "tensorslice/operation.h"
#include "tensorslice/range.h"

namespace tensorslice::cli {

// Returns the number if all of `text` is one that fits T, and otherwise no value.
template <typename T, typename... Base>
std::optional<T> ParseNumber(std::string_view text, Base... base) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base...);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

// The size of a file that has the longest list, of the longest integers, on indented lines.
inline constexpr int64_t kMaxIndexFileBytes = kMaxListEntries * 32;

template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// Refuses empty text, so that an unset shell variable cannot turn a conditional request into an
// unconditional one.
inline absl::StatusOr<std::string> NotEmpty(const std::string& text) {
  if (text.empty()) return Invalid("cannot be empty");
  return text;
}

absl::StatusOr<int64_t> ParseInteger(std::string_view text);
absl::StatusOr<int64_t> ParsePositive(std::string_view text);

// Parses a list such as "1,-2,3" or "[1, -2, 3]", which may be empty.
absl::StatusOr<std::vector<int64_t>> ParseIntegers(std::string_view text);

// Parses "5", "0b101" or "0x5". A negative mask means its two's complement, as in the frameworks.
absl::StatusOr<uint64_t> ParseMask(std::string_view text);

// Returns an integer if `text` is written as one, and otherwise a double.
absl::StatusOr<Scalar> ParseScalar(std::string_view text);

absl::StatusOr<Framework> ParseFramework(std::string_view name);

// Parses a positive number of seconds, or a number with a unit: "2.5", "300ms", "1h".
absl::StatusOr<absl::Duration> ParseTimeout(std::string_view text);

// Returns `path`, unless its extension promises a format that is not written.
absl::StatusOr<std::string> ParseOutputPath(const std::string& path);

// Parses `argument` as an index or a chain of steps, or if it is "@FILE", the text in that file. A
// file must hold at least one term.
absl::StatusOr<Operation> ReadIndex(std::string_view argument);

// Returns the command as it could be typed again. Secrets come only in files, and in the user's
// part of an address, which is left out.
std::string DescribeCommandLine(std::span<const char* const> arguments);

// Returns the type that the range's framework gives when Python passes it these arguments and no
// type.
DataType DefaultType(const Range& range);

}  // namespace tensorslice::cli
