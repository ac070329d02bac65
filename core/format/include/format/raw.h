// Files that are only elements, whose type and shape a user declares.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

struct RawLayout {
  // Reads "TYPE[:SHAPE[:OFFSET]]", such as "uint16" or ">f4:-1,128:512".
  static absl::StatusOr<RawLayout> Parse(std::string_view text);

  // Fails unless the tensor ends just where the file does.
  absl::StatusOr<Contents> Read(const HeaderSource& file) const;

  StoredType element;
  Shape shape = {-1};  // One length may be -1.
  int64_t offset = 0;
};

}  // namespace tensorslice::format
