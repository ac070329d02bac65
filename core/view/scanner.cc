#include "scanner.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/ascii.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {

bool Scanner::AtEnd() {
  while (!rest_.empty() &&
         (rest_[0] == ' ' || rest_[0] == '\t' || rest_[0] == '\r' || rest_[0] == '\n'))
    rest_.remove_prefix(1);
  return rest_.empty();
}

bool Scanner::Take(std::string_view token) {
  if (AtEnd() || !rest_.starts_with(token)) return false;
  rest_.remove_prefix(token.size());
  return true;
}

bool Scanner::TakeName(std::string_view name) {
  if (Take(name)) return true;
  for (const std::string_view module : {"np.", "numpy."}) {
    if (!rest_.starts_with(module) || !rest_.substr(module.size()).starts_with(name)) continue;
    rest_.remove_prefix(module.size() + name.size());
    return true;
  }
  return false;
}

std::string_view Scanner::TakeWord() {
  AtEnd();
  const auto* end =
      std::ranges::find_if(rest_, [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
  const std::string_view word(rest_.begin(), end);
  rest_.remove_prefix(word.size());
  return word;
}

bool Scanner::TakeIntegerType() {
  constexpr std::array kTypes = {"int64",  "int32",  "int16",  "int8", "intp",
                                 "uint64", "uint32", "uint16", "uint8"};
  return !AtEnd() && absl::ascii_isalpha(rest_[0]) &&
         std::ranges::any_of(kTypes, [this](const char* type) { return TakeName(type); });
}

std::optional<std::string_view> Scanner::TakeQuoted() {
  if (AtEnd() || (rest_.front() != '\'' && rest_.front() != '"')) return std::nullopt;
  const size_t end = rest_.find(rest_.front(), 1);
  if (end == std::string_view::npos) return std::nullopt;
  return std::exchange(rest_, rest_.substr(end + 1)).substr(1, end - 1);
}

std::optional<int64_t> Scanner::TakeInteger() {
  if (const std::optional<int64_t> plain = TakeDigits()) return plain;
  const std::string_view before = rest_;
  if (TakeIntegerType() && Take("(")) {
    if (const std::optional<int64_t> typed = TakeDigits(); typed && Take(")")) return typed;
  }
  rest_ = before;
  return std::nullopt;
}

// Python's integers have no bounds, so one that overflows saturates here. That keeps its meaning in
// an index, because no axis is so long.
std::optional<int64_t> Scanner::TakeDigits() {
  const std::string_view before = rest_;
  const bool negative = Take("-");
  if (!negative) Take("+");
  if (AtEnd() || !IsDigitAt(0)) {
    rest_ = before;
    return std::nullopt;
  }
  std::optional<int64_t> value = 0;
  while (IsDigitAt(0)) {
    const int digit = rest_.front() - '0';
    if (value) value = CheckedMultiply(*value, 10);
    if (value) value = CheckedAdd(*value, negative ? -digit : digit);
    rest_.remove_prefix(IsDigitAt(2) && rest_[1] == '_' ? 2 : 1);
  }
  return value.value_or(negative ? INT64_MIN : INT64_MAX);
}

bool Scanner::IsDigitAt(size_t at) const {
  return at < rest_.size() && absl::ascii_isdigit(rest_[at]);
}

std::optional<Scalar> Scanner::TakeNumber() {
  if (Take("True")) return int64_t{1};
  if (Take("False")) return int64_t{0};
  Scanner as_integer = *this;
  const std::optional<int64_t> integer = as_integer.TakeInteger();
  Scanner as_float = *this;
  const double sign = as_float.Take("-") ? -1 : 1;
  as_float.Take("+");
  if (!as_float.Take("np.")) as_float.Take("numpy.");
  const std::string_view digits = as_float.rest_;
  double real = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), real);
  const bool is_float = error == std::errc() && !digits.starts_with('-');
  if (integer && (!is_float || end <= as_integer.rest_.data())) {
    *this = as_integer;
    if (uint64_t large = 0;
        *integer == INT64_MAX && std::from_chars(digits.begin(), end, large).ec == std::errc())
      return large == INT64_MAX ? Scalar(INT64_MAX) : Scalar(large);
    if (!is_float || (*integer != INT64_MAX && real <= 0x1p63)) return *integer;
  }
  if (!is_float) return std::nullopt;
  rest_ = {end, digits.end()};
  return std::copysign(real, sign);
}

std::optional<std::string_view> Scanner::TakeEnclosed(std::string_view opening, char close) {
  Scanner inside = *this;
  if (!(opening.size() > 1 ? inside.TakeName(opening) : inside.Take(opening))) return std::nullopt;
  int64_t depth = 1;
  for (size_t i = 0; i < inside.rest_.size(); ++i) {
    if (inside.rest_[i] == opening.back()) ++depth;
    if (inside.rest_[i] != close || --depth > 0) continue;
    rest_ = inside.rest_.substr(i + 1);
    return inside.rest_.substr(0, i);
  }
  return std::nullopt;
}

absl::Status Scanner::Expected(std::string_view what) {
  constexpr size_t kShownBytes = 12;
  const std::string found =
      AtEnd() ? "the end" : absl::StrFormat("'%s'", Escape(rest_, kShownBytes));
  return Error(ErrorReason::kIndexSyntax,
               "cannot parse the index %s: expected %s at character %d, found %s", Quote(text_),
               what, rest_.data() - text_.data() + 1, found);
}

}  // namespace tensorslice
