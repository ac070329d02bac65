// NumPy's .npy files: a magic string, a version, a length, a Python dictionary, then the elements.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

inline constexpr int64_t kMaxNpyHeaderBytes = int64_t{1} << 20U;

// Whether a file that starts so has the format's magic string.
bool LooksLikeNpy(std::string_view start);

// Reads NumPy's code for a type, such as "<f4", "<M8[ns]" or "|S5".
absl::StatusOr<StoredType> ParseNumpyType(std::string_view descr);

// Does the same for a member of a structure. A type that is not served, but has a known size,
// becomes the error of its own field.
absl::StatusOr<ElementType> ParseNumpyMember(std::string_view descr);

// Reads versions 1 to 3, in either byte order and either axis order. As in NumPy, whatever
// follows the elements is ignored.
absl::StatusOr<StoredTensor> ParseNpy(const HeaderSource& file);

// Does what ParseNpy does, for the table of formats.
absl::StatusOr<Contents> ReadNpy(const HeaderSource& file);

// Returns NumPy's code for little-endian elements, or no value for the floats that it lacks.
std::optional<std::string> NumpyCodeOf(const TensorSpec& spec);

// Returns what goes in front of the tensor's row-major, little-endian bytes. Fails on the floats
// that NumPy lacks.
absl::StatusOr<std::string> EncodeNpyHeader(const TensorSpec& spec);

}  // namespace tensorslice::format
