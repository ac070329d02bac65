// Reads an index as it is typed between brackets, or as Python prints one. Spaces are allowed
// between any two tokens, and a name may have "np." or "numpy." in front.
//
//   text    = "[" tuple "]" | tuple
//   tuple   = "(" tuple ")" | "s_[" tuple "]" | "index_exp[" tuple "]" | terms
//   terms   = [ term { "," term } [ "," ] ]
//   term    = "..." | "Ellipsis" | truth | list | "slice(" bound [ "," bound [ "," bound ] ] ")"
//           | [ bound ] ":" [ bound ] [ ":" [ bound ] ] | bound
//   list    = "[" entries "]" | "(" entries ")" | "array(" list [ ", dtype=" type ] ")"
//   entries = [ entry { "," entry } [ "," ] ]
//   entry   = integer | truth | list
//   truth   = "True" | "False" | "True_" | "False_"
//   bound   = integer | "None" | "newaxis"
//   integer = digits | type "(" digits ")"
//
// As in Python, one integer in parentheses without a comma is that integer.
#include <array>
#include <utility>

#include "basic_terms.h"
#include "scanner.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {
namespace {

// This many nested brackets are stripped from around an index. Real indexes have fewer, and each
// level takes a pass over the text.
constexpr int kMaxEnclosures = 4;

// Steps inside `opening` and `close` if they enclose all that is left.
bool Enter(Scanner& scanner, std::string_view opening, char close) {
  Scanner after = scanner;
  const std::optional<std::string_view> inside = after.TakeEnclosed(opening, close);
  if (!inside || !after.AtEnd()) return false;
  scanner = Scanner(scanner.text(), *inside);
  return true;
}

IndexMask MaskOf(bool truth) {
  IndexMask mask;
  mask.flags.push_back(truth ? 1 : 0);
  return mask;
}

// A recursive-descent parser for the grammar above.
class TermParser : private Scanner {
 public:
  explicit TermParser(const Scanner& scanner) : Scanner(scanner) {}

  absl::StatusOr<IndexStep> Terms() {
    IndexStep step;
    while (!AtEnd()) {
      if (step.terms.size() == kMaxTerms) {
        return Error(ErrorReason::kLimitExceeded, "an index may have at most %d terms", kMaxTerms);
      }
      TS_ASSIGN_OR_RETURN(step.terms.emplace_back(), Term());
      if (!Take(",") && !AtEnd()) return Expected("a comma");
    }
    return step;
  }

 private:
  // Nested lists, as far as they have been read.
  struct Nest {
    IndexArray array;  // A length is -1 until a list at its depth has ended.
    std::optional<size_t> entry_depth;
    bool has_integers = false;
  };

  absl::StatusOr<ViewTerm> Term() {
    if (Take("...") || Take("Ellipsis")) return Ellipsis{};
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
    if (const std::optional<bool> truth = TakeTruth()) return MaskOf(*truth);
    if (Scanner after = *this; after.Take("(")) {
      const std::optional<int64_t> alone = after.TakeInteger();
      if (alone && after.Take(")")) {
        Scanner::operator=(after);
        return *alone;
      }
    }
    return Array();
  }

  // NumPy treats a tuple among other terms as a list.
  absl::StatusOr<ViewTerm> Array() {
    Nest nest;
    TS_ASSIGN_OR_RETURN(const bool found, TakeList(nest, 0));
    if (!found) return Expected("an integer, a slice, a list, None or ...");
    auto& [shape, entries] = nest.array;
    if (nest.has_integers || entries.empty()) return std::move(nest.array);
    IndexMask mask{shape};
    for (const int64_t entry : entries) mask.flags.push_back(entry != 0 ? 1 : 0);
    return mask;
  }

  absl::StatusOr<bool> TakeList(Nest& nest, size_t depth) {
    const bool is_call = TakeName("array(");
    const std::string_view close = Take("[") ? "]" : Take("(") ? ")" : "";
    if (close.empty()) return is_call ? Expected("[") : absl::StatusOr<bool>(false);
    if (depth == kMaxRank || nest.entry_depth.value_or(depth) < depth)
      return Expected("no further list");
    Shape& shape = nest.array.shape;
    if (shape.size() == depth) shape.push_back(-1);
    int64_t count = 0;
    for (; !Take(close); ++count) {
      TS_RETURN_IF_ERROR(Entry(nest, depth, close));
      if (!Take(",") && !rest().starts_with(close))
        return Expected(absl::StrFormat("a comma or %s", close));
    }
    if (shape[depth] >= 0 && shape[depth] != count) {
      return Error(ErrorReason::kIndexSyntax,
                   "the lists in the index %s differ in length: %d and %d", Quote(text()),
                   shape[depth], count);
    }
    shape[depth] = count;
    if (is_call && Take(",") && !(Take("dtype") && Take("=") && TakeType(nest)))
      return Expected("dtype= and an integer type");
    if (is_call && !Take(")")) return Expected(")");
    return true;
  }

  bool TakeType(Nest& nest) {
    const bool is_mask = TakeName("bool");
    nest.has_integers = !is_mask;
    return is_mask || TakeIntegerType();
  }

  absl::Status Entry(Nest& nest, size_t depth, std::string_view close) {
    auto& [shape, entries] = nest.array;
    std::optional<int64_t> entry;
    if (shape.size() == depth + 1) {
      entry = TakeInteger();
      nest.has_integers |= entry.has_value();
      if (!entry) entry = TakeTruth();
    }
    if (!entry) {
      TS_ASSIGN_OR_RETURN(const bool found, TakeList(nest, depth + 1));
      if (found) return absl::OkStatus();
      return Expected(
          absl::StrFormat("%s or %s", shape.size() == depth + 1 ? "an integer" : "a list", close));
    }
    if (std::ssize(entries) == kMaxListEntries)
      return Error(ErrorReason::kLimitExceeded, "an index list may have at most %d entries",
                   kMaxListEntries);
    nest.entry_depth = depth;
    entries.push_back(*entry);
    return absl::OkStatus();
  }

  absl::StatusOr<ViewTerm> SliceCall() {
    std::array<std::optional<int64_t>, 3> bounds;
    size_t count = 0;
    do {
      if (TakeNone()) continue;
      bounds[count] = TakeInteger();
      if (!bounds[count]) return Expected("an integer or None");
    } while (++count < bounds.size() && Take(","));
    if (!Take(")")) return Expected(")");
    if (count == 1) return Slice{.stop = bounds[0]};
    return Slice{bounds[0], bounds[1], bounds[2].value_or(1)};
  }

  std::optional<int64_t> TakeBound() { return TakeNone() ? std::nullopt : TakeInteger(); }

  bool TakeNone() { return Take("None") || TakeName("newaxis"); }

  std::optional<bool> TakeTruth() {
    if (TakeName("True_") || Take("True")) return true;
    if (TakeName("False_") || Take("False")) return false;
    return std::nullopt;
  }
};

}  // namespace

absl::StatusOr<IndexStep> ParseTerms(Scanner scanner) {
  Enter(scanner, "[", ']');
  for (int level = 0; level < kMaxEnclosures; ++level) {
    if (!Enter(scanner, "(", ')') && !Enter(scanner, "s_[", ']') &&
        !Enter(scanner, "index_exp[", ']'))
      break;
  }
  return TermParser(scanner).Terms();
}

absl::StatusOr<Index> ParseIndex(std::string_view text) {
  text = WithoutByteOrderMark(text);
  TS_ASSIGN_OR_RETURN(IndexStep step, ParseTerms(Scanner(text, text)));
  for (const ViewTerm& term : step.terms) {
    const auto* array = std::get_if<IndexArray>(&term);
    if (array != nullptr ? array->shape.size() == 1 : !std::holds_alternative<IndexMask>(term))
      continue;
    return Error(ErrorReason::kIndexSyntax,
                 "the index %s has a mask or a nested list, which only ParseSteps reads",
                 Quote(text));
  }
  return std::move(step).ToIndex();
}

}  // namespace tensorslice
