#pragma once

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"
#include "format/stored_tensor.h"
#include "io/file.h"

namespace tensorslice::cli {

// Returns an empty file without a name, in TMPDIR. Errors call it `name`.
absl::StatusOr<io::File> MakeTemporaryFile(const std::string& name);

// Writes the elements of `tensor`, which has a packing and an element, to a temporary file. That
// then holds just what the tensor's layout describes.
absl::StatusOr<io::File> Unpack(const io::File& file, const format::HeaderSource& source,
                                const format::StoredTensor& tensor);

}  // namespace tensorslice::cli
