// Reading and writing in order, which unlike io::File's calls also works on pipes.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "io/file.h"

namespace tensorslice::cli {

// The path "-" is standard input.
absl::StatusOr<io::File> OpenInput(const std::string& path);

// Hands the rest of the file to `take`, piece by piece.
absl::Status ReadToEnd(const io::File& file,
                       const std::function<absl::Status(std::span<const std::byte>)>& take);

absl::Status WriteAll(const io::File& file, std::span<const std::byte> bytes);

}  // namespace tensorslice::cli
