// The table of formats. A row claims files or folders by their names, or files by a *mark* among
// their first bytes, and reads what they hold. Nothing here opens a file.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

// What a file's tensors are named. With kEither, the tensor whose key is empty is named STEM. So it
// is with kStemOrKeys, whose files are taken to have that one tensor until they are opened.
enum class Naming : uint8_t { kStem, kStemAndKey, kEither, kStemOrKeys };

// Where files of several ranks claim a name, the first wins. Two of one rank are in conflict. The
// third is that of images, which often lie beside the array that they show, and the last that of
// the files whose names say nothing.
enum class Rank : uint8_t { kFirst, kSecond, kThird, kUnnamed };

inline constexpr int64_t kMarkBytes = 4096 + 8;

// What is wanted of a file's keys.
struct KeyQuery {
  std::string_view key = {};  // The tensor or group that is about to be used, if any.
  bool is_alone = false;      // If so, the other keys may be left out.
};

// The row of a format of files, which are named STEM + a suffix. If the row has `after_variant`, a
// file is instead named BASE + a suffix + "." + VARIANT + after_variant. Its stem is BASE.VARIANT.
struct Format {
  // Whether the format's tensors can have names with a key, or names without one.
  bool CanName(bool has_key) const {
    return naming != (has_key ? Naming::kStem : Naming::kStemAndKey);
  }

  bool IsOneTensorAsARule() const {
    return naming == Naming::kStem || naming == Naming::kStemOrKeys;
  }

  std::vector<std::string> suffixes;  // In lower case. They match in any case.
  std::function<absl::StatusOr<Contents>(const HeaderSource& file)> read;
  Naming naming = Naming::kStem;
  Rank rank = Rank::kFirst;
  std::string_view shard_suffix;  // For an index of shards, names the shards' format.
  std::string_view after_variant;
  std::string_view data_suffix;  // If set, the tensor named STEM is all of the file STEM + this.
  std::string glob;              // If set, the row is only for the files that match the glob.

  // If set, tells the format's files by their first kMarkBytes.
  bool (*has_mark)(std::string_view start) = nullptr;

  // Whether the row's suffixes leave the format open. It then reads only files that have no mark.
  bool yields_to_marks = false;

  // Replaces `read` where describing a whole file is costly.
  std::function<absl::StatusOr<Contents>(const Blob& blob, const HeaderSource& file,
                                         KeyQuery query)>
      read_key;
};

using ContentsPointer = std::shared_ptr<const Contents>;

// A file whose header is sound.
struct ParsedFile {
  BlobPointer blob;
  ContentsPointer contents;
};

// A folder as a parser sees it, wherever it lies.
class FolderSource {
 public:
  virtual ~FolderSource() = default;

  virtual absl::StatusOr<bool> Has(const std::string& name) const = 0;

  // Returns no value if the file is missing. The outcome is cached, so `format` must be static.
  virtual absl::StatusOr<std::optional<ParsedFile>> Parse(const std::string& name,
                                                          const Format& format) const = 0;

  // If the folder cannot be listed, asks for all of these files at once, and returns true. A
  // missing file may then be denied instead.
  virtual bool ProbeIfUnlisted(std::span<const std::string> names) const = 0;
};

// An array whose chunks are the files of a folder.
struct FolderArray {
  BlobPointer metadata;
  StoredTensor tensor;
};

// The row of a format whose arrays and groups are folders. Any folder with a marker is one, of the
// second rank. A *store* is a folder named STEM + suffix, or a zip archive of such folders named
// STEM + suffix + ".zip" or STEM + ".zip", and is served as STEM.
struct FolderFormat {
  std::string name;
  std::string suffix;
  std::vector<std::string> markers;

  // Each returns no value if the folder is not such an array, or not such a group.
  absl::StatusOr<std::optional<FolderArray>> (*read_array)(const FolderSource& folder);
  absl::StatusOr<std::optional<Labels>> (*read_group)(const FolderSource& folder);

  // For a folder that cannot be listed, returns the paths of the folders below it, as groups.
  absl::StatusOr<ContentsPointer> (*read_members)(const FolderSource& folder);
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
  // The added rows come between the built-in ones of the first rank and those of the second.
  explicit FormatTable(std::span<const Format> added = {});

  // A file belongs to the first row that fits its name, and a name is looked up in this order.
  std::span<const Format> rows() const { return rows_; }
  static std::span<const FolderFormat> folder_rows();

  // Returns the row of a *folder's index*: a file whose whole name is the row's suffix, and whose
  // keys are named below its folder, in the second rank.
  static const Format& folder_index();

  // Returns the first row with that suffix, no variant and no glob, which must exist.
  const Format& WithSuffix(std::string_view suffix) const;

  // Returns the row of the files whose names say nothing.
  const Format& unnamed() const { return rows_.back(); }

  // Returns no value if the name is that of a format that no row has, such as "a.jpg".
  std::optional<FileName> Split(std::string_view folder, std::string_view file_name) const;

  // Returns the likeliest names that Split maps to `stem` and `format`.
  std::vector<std::string> FileNamesFor(std::string_view folder, const std::string& stem,
                                        const Format& format) const;

  // Returns the row that reads a file whose name Split has mapped to `format`.
  absl::StatusOr<const Format*> Recognize(const Format& format, const HeaderSource& file) const;

 private:
  std::vector<Format> rows_;
};

// Returns the error that says why a file whose name fits no row is not listed.
absl::Status WhyNotRead(std::string_view path);

}  // namespace tensorslice::format
