// The table of file formats, and how their files are named. Nothing here touches a file.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

// What a file's tensors are named. With kEither, the tensor whose key is empty is named STEM.
enum class Naming : uint8_t { kStem, kStemAndKey, kEither };

// Where files of both ranks claim a name, the first wins. Two of one rank are in conflict.
enum class Rank : uint8_t { kFirst, kSecond };

// One row of the table. A file is named STEM + suffix. If the row has `after_variant`, it is
// instead named BASE + suffix + "." + VARIANT + after_variant, and its stem is BASE.VARIANT.
struct Format {
  // Whether its tensors can have names with a key, or names without one.
  bool CanName(bool has_key) const {
    return naming != (has_key ? Naming::kStem : Naming::kStemAndKey);
  }

  std::string suffix;  // It is in lower case, and matches in any case.
  std::function<absl::StatusOr<Contents>(const HeaderSource& file)> read;
  Naming naming = Naming::kStem;
  Rank rank = Rank::kFirst;
  std::string_view shard_suffix;  // For an index, this names the format of its shards.
  std::string_view after_variant;
  std::string_view data_suffix;  // If set, the tensor named STEM is all of the file STEM + this.
  bool may_be_hdf5 = false;      // If so, `read` is only for the files that are not.
  std::string glob;              // If set, the row is only for the files that match it.
};

// Returns the row for what --raw says: "GLOB=TYPE[:SHAPE[:OFFSET]]". A glob without '/' is for the
// file's name, and any other for its path.
absl::StatusOr<Format> DeclareRawFormat(std::string_view declaration);

struct FileName {
  const Format* format;
  std::string stem;
};

// Every `folder` here is a path that is empty or ends in '/'.
class FormatTable {
 public:
  // The declared rows come between those of the first rank and those of the second.
  explicit FormatTable(std::span<const Format> declared = {});

  // A file belongs to the first row that fits its name, and a name is looked up in this order.
  std::span<const Format> rows() const { return rows_; }

  // Returns the built-in row with that suffix and no variant, which must exist.
  const Format& WithSuffix(std::string_view suffix) const;

  // Returns no value unless some row fits the name.
  std::optional<FileName> Split(std::string_view folder, std::string_view file_name) const;

  // Returns the likeliest names that Split maps to `stem` and `format`.
  std::vector<std::string> FileNamesFor(std::string_view folder, const std::string& stem,
                                        const Format& format) const;

 private:
  std::vector<Format> rows_;
};

// Returns the error that says why a file that fits no row is not read.
absl::Status WhyNotRead(std::string_view path);

}  // namespace tensorslice::format
