// Tells a file's format from its first bytes, for files whose names may say nothing, as a pipe's.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

// Reads a file that needs no other, by the row of the format table whose mark the file starts with.
// `file_name` only chooses among rows that share a mark, and which row explains a file that has no
// mark. Fails with kUnsupportedFormat on HDF5, and on a file of no known format.
absl::StatusOr<Contents> ReadByMark(const HeaderSource& file, std::string_view file_name);

}  // namespace tensorslice::format
