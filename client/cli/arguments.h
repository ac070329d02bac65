// Reads the values of command-line arguments. Numbers are exact, or refused.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorslice/index.h"
#include "tensorslice/range.h"

namespace tensorslice::cli {

// The size of a file with the longest list, of the longest integers, on indented lines.
inline constexpr int64_t kMaxIndexFileBytes = kMaxListEntries * 32;

absl::StatusOr<int64_t> ParseInteger(std::string_view text);

// "1,-2,3" or "[1, -2, 3]". May be empty.
absl::StatusOr<std::vector<int64_t>> ParseIntegers(std::string_view text);

// "5", "0b101" or "0x5". A negative mask is its two's complement, as in the frameworks.
absl::StatusOr<uint64_t> ParseMask(std::string_view text);

// An integer if written as one, and otherwise a double.
absl::StatusOr<Scalar> ParseScalar(std::string_view text);

absl::StatusOr<Framework> ParseFramework(std::string_view name);

// Seconds, or a number with a unit: "2.5", "300ms", "1h".
absl::StatusOr<absl::Duration> ParseTimeout(std::string_view text);

// Index text, or "@FILE" for the text in that file, which must have at least one term.
absl::StatusOr<Index> ReadIndex(std::string_view argument);

// The type that the range's framework gives when Python passes it these arguments and no type.
DataType DefaultType(const Range& range);

}  // namespace tensorslice::cli
