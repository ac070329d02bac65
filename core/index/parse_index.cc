// Reads an index as it is typed between brackets, or as Python prints one. Spaces are allowed
// between any two tokens, and a name may have "np." or "numpy." in front.
//
//   text    = "[" tuple "]" | tuple
//   tuple   = "(" tuple ")" | "s_[" tuple "]" | "index_exp[" tuple "]" | terms
//   terms   = [ term { "," term } [ "," ] ]
//   term    = "..." | "Ellipsis" | list | "slice(" bound [ "," bound [ "," bound ] ] ")"
//           | [ bound ] ":" [ bound ] [ ":" [ bound ] ] | bound
//   list    = "[" entries "]" | "(" entries ")" | "array([" entries "]" [ ", dtype=" type ] ")"
//   entries = [ integer { "," integer } [ "," ] ]
//   bound   = integer | "None" | "newaxis"
//   integer = digits | type "(" digits ")"
//
// As in Python, one integer in parentheses without a comma is that integer.
#include <algorithm>
#include <array>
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

// The longest valid index has an integer and a new axis for every axis, and an ellipsis.
constexpr size_t kMaxTerms = 2 * kMaxRank + 1;

// This many nested brackets are stripped from around an index. Real indexes have fewer, and each
// level takes a pass over the text.
constexpr int kMaxEnclosures = 4;

constexpr std::array kIntegerTypes = {"int64",  "int32",  "int16",  "int8", "intp",
                                      "uint64", "uint32", "uint16", "uint8"};

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string_view WithoutModule(std::string_view text) {
  for (const std::string_view module : {"np.", "numpy."}) {
    if (text.starts_with(module)) return text.substr(module.size());
  }
  return text;
}

// Returns what `text` encloses if it starts with `opening` and ends with the bracket that closes
// that, and otherwise no value.
std::optional<std::string_view> Enclosed(std::string_view text, std::string_view opening,
                                         char close) {
  if (!text.starts_with(opening)) return std::nullopt;
  text.remove_prefix(opening.size());
  int64_t depth = 1;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == opening.back()) ++depth;
    if (text[i] != close || --depth > 0) continue;
    return i + 1 == text.size() ? std::optional(Trimmed(text.substr(0, i))) : std::nullopt;
  }
  return std::nullopt;
}

std::string_view WithoutEnclosures(std::string_view text) {
  text = Trimmed(text);
  text = Enclosed(text, "[", ']').value_or(text);
  for (int level = 0; level < kMaxEnclosures; ++level) {
    std::optional<std::string_view> inner = Enclosed(text, "(", ')');
    if (!inner) inner = Enclosed(WithoutModule(text), "s_[", ']');
    if (!inner) inner = Enclosed(WithoutModule(text), "index_exp[", ']');
    if (!inner) break;
    text = *inner;
  }
  return text;
}

// A recursive-descent parser for the grammar above. Each Take function consumes its token if that
// comes next, and otherwise consumes nothing but spaces.
class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(WithoutEnclosures(text)) {}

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
    if (Take("[")) return List("]");
    if (Take("(")) return Tuple();
    if (TakeName("array(")) return Array();
    if (Take("slice(")) return SliceCall();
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

  absl::StatusOr<IndexList> List(std::string_view close) {
    IndexList list;
    while (!Take(close)) {
      const std::optional<int64_t> entry = TakeInteger();
      if (!entry) return Expected(absl::StrFormat("an integer or %s", close));
      if (std::ssize(list) == kMaxListEntries) {
        return Error(ErrorReason::kLimitExceeded, "an index list may have at most %d entries",
                     kMaxListEntries);
      }
      list.push_back(*entry);
      if (!Take(",") && !rest_.starts_with(close)) {
        return Expected(absl::StrFormat("a comma or %s", close));
      }
    }
    return list;
  }

  // Parses what follows "(". NumPy treats a tuple among other terms as a list.
  absl::StatusOr<IndexTerm> Tuple() {
    const std::string_view start = rest_;
    if (const std::optional<int64_t> alone = TakeInteger(); alone && Take(")")) return *alone;
    rest_ = start;
    return List(")");
  }

  absl::StatusOr<IndexTerm> Array() {
    if (!Take("[")) return Expected("[");
    TS_ASSIGN_OR_RETURN(IndexList list, List("]"));
    if (Take(",") && !(Take("dtype") && Take("=") && TakeIntegerType())) {
      return Expected("dtype= and an integer type");
    }
    if (!Take(")")) return Expected(")");
    return list;
  }

  absl::StatusOr<IndexTerm> SliceCall() {
    std::array<std::optional<int64_t>, 3> bounds;
    size_t count = 0;
    do {
      if (!TakeNone() && !(bounds[count] = TakeInteger())) return Expected("an integer or None");
    } while (++count < bounds.size() && Take(","));
    if (!Take(")")) return Expected(")");
    if (count == 1) return Slice{.stop = bounds[0]};
    return Slice{bounds[0], bounds[1], bounds[2].value_or(1)};
  }

  std::optional<int64_t> TakeBound() { return TakeNone() ? std::nullopt : TakeInteger(); }

  bool TakeNone() { return Take("None") || TakeName("newaxis"); }

  bool TakeIntegerType() {
    return std::ranges::any_of(kIntegerTypes, [this](const char* type) { return TakeName(type); });
  }

  std::optional<int64_t> TakeInteger() {
    if (const std::optional<int64_t> plain = TakeDigits()) return plain;
    const std::string_view before = rest_;
    if (TakeIntegerType() && Take("(")) {
      if (const std::optional<int64_t> typed = TakeDigits(); typed && Take(")")) return typed;
    }
    rest_ = before;
    return std::nullopt;
  }

  // Python's integers have no bounds, so one that overflows saturates here. That keeps its meaning,
  // because no axis is so long.
  std::optional<int64_t> TakeDigits() {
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

  // Skips spaces, and returns whether the text has ended.
  bool AtEnd() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpaces), rest_.size()));
    return rest_.empty();
  }

  bool Take(std::string_view token) {
    if (AtEnd() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  // Takes one of NumPy's names, with or without "np." or "numpy." in front.
  bool TakeName(std::string_view name) {
    if (AtEnd() || !WithoutModule(rest_).starts_with(name)) return false;
    rest_ = WithoutModule(rest_).substr(name.size());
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

absl::StatusOr<Index> ParseIndex(std::string_view text) {
  return Parser(WithoutByteOrderMark(text)).Terms();
}

}  // namespace tensorslice
