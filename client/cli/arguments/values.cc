#include "arguments/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "output/file_format.h"
#include "streams.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

absl::Status InvalidValue(std::string_view text, std::string_view what) {
  return Invalid("%s is not %s", Quote(text), what);
}

// No list has every format, so a short extension is taken for one unless it is known to be none.
// A long one is more often a word, or the random end of a temporary file's name.
bool PromisesAnotherFormat(const std::string& extension) {
  constexpr size_t kMaxShortBytes = 5;
  constexpr const char* kWrittenOrNeutral =
      " .npy .npz .csv .tsv .png .bak .new .old .out .part .temp .tmp ";
  constexpr const char* kLongOthers =
      " .arrow .bzip2 .dicom .feather .geojson .geotiff .grib2 .ipynb .joblib .jsonl .keras"
      " .msgpack .ndjson .netcdf .nifti .parquet .pickle .rdata .safetensor .sqlite .sqlite3"
      " .tflite .tfrecord .tfrecords .torch ";
  const std::string word = ' ' + extension + ' ';
  if (extension.size() > kMaxShortBytes) return absl::StrContains(kLongOthers, word);
  return std::ranges::any_of(extension, absl::ascii_isalpha) &&
         !absl::StrContains(kWrittenOrNeutral, word);
}

}  // namespace

absl::StatusOr<int64_t> ParseInteger(std::string_view text) {
  if (const auto value = ParseNumber<int64_t>(text)) return *value;
  return InvalidValue(text, "a 64-bit integer");
}

absl::StatusOr<int64_t> ParsePositive(std::string_view text) {
  if (const auto value = ParseNumber<int64_t>(text); value > 0) return *value;
  return InvalidValue(text, "a positive integer");
}

absl::StatusOr<std::vector<int64_t>> ParseIntegers(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<int64_t> values;
  if (text.empty()) return values;
  for (const auto piece : absl::StrSplit(std::string(text), ',')) {
    TS_ASSIGN_OR_RETURN(values.emplace_back(),
                        ParseInteger(std::string(absl::StripAsciiWhitespace(piece))));
  }
  return values;
}

absl::StatusOr<uint64_t> ParseMask(std::string_view text) {
  if (const auto value = ParseNumber<int64_t>(text)) return static_cast<uint64_t>(*value);
  const int base = text.starts_with("0b") ? 2 : text.starts_with("0x") ? 16 : 10;
  if (const auto value = ParseNumber<uint64_t>(text.substr(base == 10 ? 0 : 2), base))
    return *value;
  return InvalidValue(text, "a 64-bit mask, such as 5 or 0b101");
}

absl::StatusOr<Scalar> ParseScalar(std::string_view text) {
  if (const auto value = ParseNumber<int64_t>(text)) return *value;
  if (const auto value = ParseNumber<uint64_t>(text)) return *value;
  const std::optional<double> value = ParseNumber<double>(text);
  if (!value) return InvalidValue(text, "a number that fits in 64 bits");
  if (text.find_first_not_of("+-0123456789") == std::string_view::npos) {
    return InvalidValue(text, "a 64-bit integer; end it in .0 to mean a float");
  }
  return *value;
}

absl::StatusOr<Framework> ParseFramework(std::string_view name) {
  if (name == "numpy") return Framework::kNumpy;
  if (name == "onnx") return Framework::kOnnx;
  if (name == "openvino") return Framework::kOpenvino;
  if (name == "tensorflow") return Framework::kTensorflow;
  if (name == "pytorch") return Framework::kPytorch;
  return InvalidValue(name, "one of numpy, onnx, openvino, tensorflow and pytorch");
}

absl::StatusOr<absl::Duration> ParseTimeout(std::string_view text) {
  const std::string with_unit =
      absl::StrFormat("%s%s", text, !text.empty() && absl::ascii_isdigit(text.back()) ? "s" : "");
  absl::Duration timeout;
  if (absl::ParseDuration(with_unit, &timeout) && timeout > absl::ZeroDuration()) return timeout;
  return InvalidValue(text, "a positive time, such as 30, 250ms or 5m");
}

absl::StatusOr<std::string> ParseOutputPath(const std::string& path) {
  const std::string extension = ExtensionOf(path);
  if (!PromisesAnotherFormat(extension)) return NotEmpty(path);
  return Invalid(
      "%s files are not written; the formats are .npy, .npz, .safetensors, .csv, .tsv and .png",
      Quote(extension));
}

absl::StatusOr<Operation> ReadIndex(std::string_view argument) {
  const bool is_file = argument.starts_with('@');
  const std::string path(is_file ? argument.substr(1) : "");
  TS_ASSIGN_OR_RETURN(const std::string text,
                      is_file ? ReadText(path, kMaxIndexFileBytes) : std::string(argument));
  TS_ASSIGN_OR_RETURN(Steps steps, ParseSteps(text));
  if (steps != Steps{IndexStep()}) return Operation{.steps = std::move(steps)};
  if (!is_file) return Operation();
  // A program that found nothing to write must not get the whole tensor.
  return Invalid(
      "%s holds no index; write ... for the whole tensor, or use 'take' for a list of ids",
      Quote(path));
}

std::string DescribeCommandLine(std::span<const char* const> arguments) {
  const auto is_plain = [](char letter) {
    return absl::ascii_isalnum(letter) || absl::StrContains("-_.,:/=@+", letter);
  };
  std::string line = "tensorslice";
  for (std::string word : arguments) {
    for (size_t at = word.find("://"); at != std::string::npos; at = word.find("://", at + 1)) {
      const size_t end = word.find_first_of("@/,", at + 3);
      if (end != std::string::npos && word[end] == '@') word.erase(at + 3, end - at - 2);
    }
    const bool needs_quotes = word.empty() || !std::ranges::all_of(word, is_plain);
    line += needs_quotes ? " '" + absl::StrReplaceAll(word, {{"'", R"('\'')"}}) + "'" : ' ' + word;
  }
  return line;
}

DataType DefaultType(const Range& range) {
  const auto any = [&range](auto predicate) {
    return std::ranges::any_of(std::array{range.start, range.limit, range.delta}, predicate);
  };
  const bool any_float = any([](Scalar value) { return std::holds_alternative<double>(value); });
  if (range.like == Framework::kNumpy) {
    // An integer past int64 is a uint64 to NumPy, and those two have only float64 in common.
    const bool any_huge = any([](Scalar value) { return std::holds_alternative<uint64_t>(value); });
    return any_float || any_huge ? DataType::kFloat64 : DataType::kInt64;
  }
  if (any_float) return DataType::kFloat32;
  const bool any_wide = any([](Scalar value) {
    const auto* integer = std::get_if<int64_t>(&value);
    return integer == nullptr || !std::in_range<int32_t>(*integer);
  });
  return range.like == Framework::kTensorflow && !any_wide ? DataType::kInt32 : DataType::kInt64;
}

}  // namespace tensorslice::cli
