#include "arguments/token_file.h"

#include <sstream>

#include "io/file.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  TS_ASSIGN_OR_RETURN(const std::string text, io::ReadTextFile(path));
  std::istringstream lines(text);
  for (std::string word, rest; lines >> word; std::getline(lines, rest)) {
    if (!word.starts_with('#')) return word;
  }
  return absl::InvalidArgumentError(Quote(path) + " holds no token");
}

}  // namespace tensorslice::cli
