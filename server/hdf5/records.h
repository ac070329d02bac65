// A record is a worker's account of one name in a file, as a JSON object. It has a "key", and then:
//
//   what is not served   "reason" and "text"
//   a link               "file" and "target"
//   a group              "group", "attributes" and "attribute_types"
//   a dataset            the last two, "element", "shape", perhaps "dimensions" and
//                        "netcdf_dimensions", and one of:
//     "offset"           where the elements lie, in one piece
//     "data"             the elements' bytes
//     "fill"             the bytes of every element that no chunk holds. Chunks add:
//       "chunks"         a chunk's shape; with "filters", "written_shape", "address" and "places"
//       "mappings"       what a virtual dataset takes from others
//     "converted"        the elements come from kConvert; with "chunks", "filters" and "address"
//
// An element has "bytes", and then "type", "big_endian" and "text_length"; or the "text" of why it
// is not served; or "members", each an element with a "name", an "offset" and a "shape". Bytes are
// in base64. A filter is its number and then its settings. Attributes are JSON text, or null if too
// large. "places" has the bytes of all ChunkPlaces, or is empty or missing.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "format/contents.h"
#include "worker_pool.h"

namespace tensorslice::hdf5 {

// Checks the record against `file`. What is wrong with one dataset becomes that key's error.
absl::Status AddRecord(std::string_view text, const format::HeaderSource& file, WorkerPool& workers,
                       format::Contents::Builder& builder);

}  // namespace tensorslice::hdf5
