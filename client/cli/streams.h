// Reading and writing in order, which unlike io::File's calls also works on pipes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "io/file.h"

namespace tensorslice::cli {

// Opens `path` for reading. The path "-" is standard input.
absl::StatusOr<io::File> OpenInput(const std::string& path);

// Hands the rest of the file to `take`, piece by piece.
absl::Status ReadToEnd(const io::File& file,
                       const std::function<absl::Status(std::span<const std::byte>)>& take);

// Returns all of an input, less any byte order mark. Fails if it has more than `max_bytes`.
absl::StatusOr<std::string> ReadText(const std::string& path, int64_t max_bytes);

// Like ReadText, but refuses text that is not UTF-8.
absl::StatusOr<std::string> ReadUtf8(const std::string& path, int64_t max_bytes);

absl::Status WriteAll(const io::File& file, std::span<const std::byte> bytes);

// Returns the width of the terminal on standard error, or 80 if there is none.
int TerminalColumns();

}  // namespace tensorslice::cli
