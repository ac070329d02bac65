#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "commands/commands.h"

namespace tensorslice::cli {

// Matches the names that start with its text, and those that it describes as a glob, in which '*'
// also matches '/'. A glob that matches a folder matches all within. A "./" in front means nothing.
class NamePattern {
 public:
  explicit NamePattern(std::string_view text);

  const std::string& text() const { return text_; }
  bool is_glob() const { return prefix().size() < text_.size(); }

  // Returns the text that every match starts with.
  std::string prefix() const { return text_.substr(0, text_.find_first_of("*?[")); }

  bool Matches(const std::string& name) const;

  // Returns what to add to the message that a glob matches nothing, if anything.
  std::string HintOnMiss() const;

 private:
  std::string text_;
};

// Hands on each page of the listing as it arrives, with only what matches. A page includes
// the files that are skipped. The pattern sets the prefix of `query`.
absl::Status ForEachPage(const NamePattern& pattern, ListQuery query, const Context& context,
                         absl::FunctionRef<absl::Status(const Listing&)> take);

}  // namespace tensorslice::cli
