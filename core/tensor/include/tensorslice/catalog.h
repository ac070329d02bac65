// What a server's store says about the tensors it holds, and what it is asked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "tensorslice/layout.h"

namespace tensorslice {

// The most that a tensor's attributes may take as JSON, which keeps a reply within its limit.
inline constexpr size_t kMaxAttributeBytes = size_t{3} << 20U;

struct Stored;

// Where the members of a join meet.
struct JoinAxis {
  // Reads "time", "0" or "-1", or for a new axis in front, "new" or "new=NAME".
  static absl::StatusOr<JoinAxis> Parse(std::string_view text);

  int64_t position = 0;   // Counted from the end if negative.
  std::string name = {};  // Unless it is empty, this finds the axis instead, or names the new one.
  bool is_new = false;    // If so, the members are stacked.

  bool operator==(const JoinAxis&) const = default;
};

// Defines a join, and gives it `name` within one call. If the members are groups, their variables
// are named below that. docs/joins.md has the rules.
struct Concat {
  std::string name;  // Unless `members` lists them, this is also the glob that finds them.
  JoinAxis axis = {};
  std::vector<Stored> members;

  bool operator==(const Concat&) const;
};

// Names a tensor in the server's store, or in `join`.
struct Stored {
  static Stored Joining(Concat definition) {
    std::string own_name = definition.name;
    return {std::move(own_name), "", std::move(definition)};
  }

  std::string name;
  std::string version;  // If not empty, the call fails unless the tensor has this version.
  std::optional<Concat> join = {};

  bool operator==(const Stored&) const = default;
};

inline bool Concat::operator==(const Concat& other) const {
  return name == other.name && axis == other.axis && members == other.members;
}

struct TensorInfo {
  // Returns the source that reads just this version.
  Stored stored() const { return {name, version, join}; }

  std::string name;
  TensorSpec spec;
  std::string version;  // Opaque: compare only for equality.

  std::vector<std::string> dimension_names = {};  // None, or one for each axis, which may be empty.
  Shape chunk_shape = {};     // If the tensor is stored in chunks, these are decoded whole.
  bool weak_version = false;  // If so, the elements can change while the version stays.

  // A JSON object, or empty. As Python writes JSON, it may hold a bare NaN or Infinity. Attributes
  // above 4 KiB have no value here, except from Client::Describe.
  std::optional<std::string> attributes = "";

  // Where a file gives its attributes types, a JSON object of their names. Text has the type "str".
  std::string attribute_types = {};

  // If not empty, a little-endian element that marks missing data, as a fill value of Zarr 2 does.
  std::string missing_value = {};

  // In an HDF5 file that netCDF has not written, the names that netCDF gives the axes.
  std::vector<std::string> netcdf_dimension_names = {};

  std::optional<DataType> decoded_type = {};  // Only if a DecodeStep does anything.

  // Whether a join has restated times from finer units, and rounded them to fractions of its own.
  bool has_restated_fractions = false;

  std::optional<Concat> join = {};  // Only from Client::Concat, or a query that has one.

  bool operator==(const TensorInfo&) const = default;
};

// A name whose file cannot be served, with the error that fetching it gives.
struct StoreProblem {
  std::string name;
  absl::Status error;
};

struct ListQuery {
  std::string prefix;      // Matched as plain text: "scans/a" also matches "scans/ab".
  int32_t page_size = 0;   // Counts tensors and problems. 0 or too many means the server's limit.
  std::string page_token;  // Empty, or the previous page's next_page_token.

  bool shallow = false;     // Names with a '/' after the prefix are given only as their folders.
  bool names_only = false;  // Tensors are only named, which spares opening most files.

  std::optional<Concat> join = {};  // If set, only the names of this join are listed.
};

// One page of a listing, in the byte order of the names.
struct Listing {
  std::vector<TensorInfo> tensors;
  std::vector<StoreProblem> problems;
  std::string next_page_token;  // Empty on the last page.

  std::vector<std::string> folders = {};  // A shallow query gives these, which end in '/'.
  std::vector<std::string> names = {};    // A query for names gives these in place of tensors.
};

// By default an upload fails if its name is taken.
struct UploadOptions {
  bool replace = false;    // Replace an earlier upload of that name, if there is one.
  std::string if_version;  // Replace only this version, and fail if it is not there.

  // The id becomes the tensor's version. Repeating an upload with the same id is safe: if the first
  // got through, the second succeeds and changes nothing. An id has up to 64 letters, digits, '-'
  // and '_'. Empty means a random id.
  std::string id;

  // Labels, which are kept with the tensor and come back in its TensorInfo.
  std::vector<std::string> dimension_names = {};
  std::string attributes = {};
};

}  // namespace tensorslice
