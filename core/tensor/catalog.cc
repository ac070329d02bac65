#include "tensorslice/catalog.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "tensorslice/error.h"

namespace tensorslice {

absl::StatusOr<JoinAxis> JoinAxis::Parse(std::string_view text) {
  constexpr std::string_view kNamedNew = "new=";
  std::string word(text);
  absl::StripAsciiWhitespace(&word);
  if (word.empty() || word == kNamedNew)
    return Error(ErrorReason::kInvalidIndex, "an axis is a name, a number, new or new=NAME");
  if (word == "new") return JoinAxis{.is_new = true};
  if (word.starts_with(kNamedNew)) return JoinAxis{0, word.substr(kNamedNew.size()), true};
  int64_t position = 0;
  return absl::SimpleAtoi(word, &position) ? JoinAxis{position} : JoinAxis{0, word};
}

}  // namespace tensorslice
