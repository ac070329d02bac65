#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "tensorslice/steps.h"

namespace tensorslice {

// Takes Python's tokens from the front of a text. Each Take function consumes its token if that
// comes next, and otherwise consumes nothing but spaces. A copy remembers a place.
class Scanner {
 public:
  // Reads `part`, which lies within `text`. Errors quote all of `text`.
  Scanner(std::string_view text, std::string_view part) : text_(text), rest_(part) {}

  std::string_view text() const { return text_; }
  std::string_view rest() const { return rest_; }

  // Skips spaces, and returns whether the text has ended.
  bool AtEnd();

  bool Take(std::string_view token);

  // Takes one of NumPy's names, with or without "np." or "numpy." in front.
  bool TakeName(std::string_view name);

  // Takes letters, digits and underscores. Returns an empty text if there are none.
  std::string_view TakeWord();

  // Takes a text in single or double quotes, which has no escapes, and returns it without them.
  std::optional<std::string_view> TakeQuoted();

  // Takes digits, or a call such as "np.int64(3)".
  std::optional<int64_t> TakeInteger();
  bool TakeIntegerType();

  // Takes an integer, a float, "nan", "inf", "True" or "False".
  std::optional<Scalar> TakeNumber();

  // Takes `opening`, which ends in a bracket, and all text through the matching bracket. Returns
  // the text between the brackets.
  std::optional<std::string_view> TakeEnclosed(std::string_view opening, char close);

  // Returns the error for finding something other than `what` here.
  absl::Status Expected(std::string_view what);

 private:
  std::optional<int64_t> TakeDigits();
  bool IsDigitAt(size_t at) const;

  std::string_view text_;
  std::string_view rest_;
};

// Reads all that `scanner` has left as the terms of an index.
absl::StatusOr<IndexStep> ParseTerms(Scanner scanner);

}  // namespace tensorslice
