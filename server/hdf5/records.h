// A record is a helper's account of one name in a file, as a JSON object. It has a "key", and then:
//
//   what is not served   "reason" and "text"
//   a group              "group", "attributes" and "attribute_types"
//   a dataset            those two, "dimensions", "type", "big_endian", "shape", and one of:
//     "offset"           where it lies whole
//     "data"             its bytes, in hexadecimal
//     "fill"             the same of one element, which all are unless there are also:
//       "chunks"         a chunk's shape; with "filters", "written_shape" and "address"
//
// A filter is its number and then its settings. Attributes are JSON text, or null if too large.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "format/contents.h"
#include "hdf5/reader.h"

namespace tensorslice::hdf5 {

// Checks the record against `file`. What is wrong with one dataset becomes that key's error.
absl::Status AddRecord(std::string_view text, const format::HeaderSource& file, Reader& reader,
                       format::Contents::Builder& builder);

}  // namespace tensorslice::hdf5
