// The table of file formats, and how their files are named. Nothing here touches a file.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

// One row of the table. A file is named STEM + suffix. If the row has `after_variant`, it is
// instead named BASE + suffix + "." + VARIANT + after_variant, and its stem is BASE.VARIANT.
struct Format {
  std::string_view suffix;  // It is in lower case, and matches in any case.
  absl::StatusOr<Contents> (*read)(const HeaderSource& file);
  bool has_keys = false;          // If so, its tensors are named STEM/KEY, and otherwise STEM.
  std::string_view shard_suffix;  // For an index, this names the format of its shards.
  std::string_view after_variant;
};

// A file belongs to the first row that fits its name, and a name is looked up in this order.
std::span<const Format> Formats();

// Returns the row with that suffix and no variant, which must exist.
const Format& FormatWithSuffix(std::string_view suffix);

struct FileName {
  const Format* format;
  std::string stem;
};

// Returns no value unless some row fits the name.
std::optional<FileName> SplitFileName(std::string_view file_name);

// Returns the names, with the suffix in lower and in upper case, that SplitFileName maps to these.
std::vector<std::string> FileNamesFor(const std::string& stem, const Format& format);

// Whether `path`, which ends in '/', is of a directory that is one array or group in a format that
// has no row. Its files are not worth naming one by one.
bool IsForeignDirectory(std::string_view path);

// Returns the error that says why such a directory, or a file that fits no row, is not read.
absl::Status WhyNotRead(std::string_view path);

}  // namespace tensorslice::format
