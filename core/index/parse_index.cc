// The grammar, with spaces allowed between any two tokens:
//
//   text  = "[" terms "]" | "(" terms ")" | terms
//   terms = [ term { "," term } [ "," ] ]
//   term  = "..." | "Ellipsis" | list | [ bound ] ":" [ bound ] [ ":" [ bound ] ] | bound
//   list  = "[" [ integer { "," integer } [ "," ] ] "]"
//   bound = integer | "None" | "newaxis" | "np.newaxis" | "numpy.newaxis"
#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/ascii.h"
#include "tensorslice/error.h"
#include "tensorslice/index.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "tensorslice/layout.h"

namespace tensorslice {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";

// An integer and a new axis for every axis, and an ellipsis.
constexpr size_t kMaxTerms = 2 * kMaxRank + 1;

// Whether the bracket that opens `text` is the one that its last character closes.
bool IsEnclosed(std::string_view text, char open, char close) {
  if (!text.starts_with(open)) return false;
  int64_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == open) ++depth;
    if (text[i] == close && --depth == 0) return i + 1 == text.size();
  }
  return false;
}

std::string_view WithoutOuterBrackets(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  const bool enclosed = IsEnclosed(text, '[', ']') || IsEnclosed(text, '(', ')');
  return enclosed ? text.substr(1, text.size() - 2) : text;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(WithoutOuterBrackets(text)) {}

  absl::StatusOr<Index> Terms() {
    Index index;
    while (!AtEnd()) {
      if (index.size() == kMaxTerms) {
        return Error(ErrorReason::kLimitExceeded, "an index may have at most %d terms", kMaxTerms);
      }
      TS_ASSIGN_OR_RETURN(index.emplace_back(), Term());
      if (!Take(",") && !AtEnd()) return Expected("a comma");
    }
    return index;
  }

 private:
  absl::StatusOr<IndexTerm> Term() {
    if (Take("...") || Take("Ellipsis")) return Ellipsis{};
    if (Take("[")) return List();
    const bool none = TakeNone();
    const std::optional<int64_t> start = none ? std::nullopt : TakeInteger();
    if (Take(":")) {
      Slice slice{.start = start, .stop = TakeBound()};
      if (Take(":")) slice.step = TakeBound().value_or(1);
      return slice;
    }
    if (start) return *start;
    if (none) return NewAxis{};
    return Expected("an integer, a slice, a list, None or ...");
  }

  absl::StatusOr<IndexTerm> List() {
    IndexList list;
    while (!Take("]")) {
      const std::optional<int64_t> entry = TakeInteger();
      if (!entry) return Expected("an integer or ]");
      if (std::ssize(list) == kMaxListEntries) {
        return Error(ErrorReason::kLimitExceeded, "an index list may have at most %d entries",
                     kMaxListEntries);
      }
      list.push_back(*entry);
      if (!Take(",") && !rest_.starts_with(']')) return Expected("a comma or ]");
    }
    return list;
  }

  std::optional<int64_t> TakeBound() { return TakeNone() ? std::nullopt : TakeInteger(); }

  bool TakeNone() {
    return Take("None") || Take("newaxis") || Take("np.newaxis") || Take("numpy.newaxis");
  }

  // Python's integers have no bounds. Saturating keeps their meaning: no axis is that long.
  std::optional<int64_t> TakeInteger() {
    using Limits = std::numeric_limits<int64_t>;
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
    return value.value_or(negative ? Limits::min() : Limits::max());
  }

  bool IsDigitAt(size_t at) const { return at < rest_.size() && absl::ascii_isdigit(rest_[at]); }

  // Skips spaces.
  bool AtEnd() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpaces), rest_.size()));
    return rest_.empty();
  }

  bool Take(std::string_view token) {
    if (AtEnd() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  absl::Status Expected(std::string_view what) {
    constexpr size_t kShownBytes = 12;
    const std::string found =
        AtEnd() ? "the end" : absl::StrFormat("'%s'", Escape(rest_, kShownBytes));
    return Error(ErrorReason::kIndexSyntax,
                 "cannot parse the index %s: expected %s at character %d, found %s", Quote(text_),
                 what, rest_.data() - text_.data() + 1, found);
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

absl::StatusOr<Index> ParseIndex(std::string_view text) { return Parser(text).Terms(); }

}  // namespace tensorslice
