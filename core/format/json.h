// JSON as a stream of values. A header may have 100 MB, and its tree could take gigabytes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "format/attributes.h"
#include "format/header_source.h"

namespace tensorslice::format {

struct JsonValue {
  // A count is an integer from 0 to 2^63 - 1.
  enum class Kind : uint8_t { kObject, kArray, kString, kCount, kOther };

  Kind kind = Kind::kOther;
  std::string_view text;  // Only for a string. Valid until the visit returns.
  int64_t count = 0;
};

// The keys that lead to a value, outermost first. An array adds an empty one.
using JsonPath = std::span<const std::string>;

// Visits each value in order, containers before their contents, until `visit` fails. The text is
// `bytes` of `file` from `offset`, and is read a block at a time. A lone surrogate becomes U+FFFD.
absl::Status WalkJson(const HeaderSource& file, int64_t offset, int64_t bytes,
                      absl::FunctionRef<absl::Status(JsonPath, const JsonValue&)> visit);

inline absl::Status WalkJson(std::string_view text,
                             absl::FunctionRef<absl::Status(JsonPath, const JsonValue&)> visit) {
  return WalkJson(HeaderSource(std::as_bytes(std::span(text))), 0, std::ssize(text), visit);
}

// What a backslash starts. A pair of surrogates is one escape. Python also writes lone surrogates,
// for bytes that were not UTF-8, and the parser refuses those.
struct JsonEscape {
  static constexpr size_t kMaxBytes = 12;
  static constexpr std::string_view kReplacement = R"(\ufffd)";

  // Takes the escape at the front of `rest`.
  static JsonEscape At(std::string_view rest);

  std::string_view text;
  bool is_lone_surrogate = false;
};

}  // namespace tensorslice::format
