#include "format/marks.h"

#include <array>
#include <string>

#include "absl/strings/match.h"
#include "format/formats.h"
#include "format/npy.h"
#include "format/safetensors.h"
#include "format/zip.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {
namespace {

struct Mark {
  const char* suffix;  // Names a row of the format table.
  bool (*is_at)(std::string_view start);
};

// The first mark that a file has counts, unless its row finds the file to be of another kind. The
// row of .bin, which reads both checkpoints and tokens, looks for their marks itself.
constexpr auto kMarks = std::to_array<Mark>({
    {".npy", LooksLikeNpy},
    {".bin", [](std::string_view /*start*/) { return true; }},
    {".npz", LooksLikeZip},
    // No header has 4 GiB, and without that test one raw file in 50 would pass.
    {".safetensors",
     [](std::string_view start) {
       return LooksLikeSafetensors(start) && start.find_first_not_of('\0', 4) == 8;
     }},
    {".nc", [](std::string_view start) { return start.starts_with("CDF"); }},
});

}  // namespace

absl::StatusOr<Contents> ReadByMark(const HeaderSource& file, std::string_view file_name) {
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  if (start.starts_with("\x89HDF\r\n") || start.starts_with("MATLAB 7.3")) {
    return Error(
        ErrorReason::kUnsupportedFormat,
        "only the server reads HDF5 and netCDF-4: run tensorslice-server --data on this file");
  }
  const FormatTable table;
  const std::string name = "file " + std::string(file_name);  // A row needs a stem.
  for (const bool by_name : {false, true}) {
    for (const auto& [suffix, is_at] : kMarks) {
      const bool is_named = absl::EndsWithIgnoreCase(name, suffix);
      if (by_name ? !is_named : !is_at(start)) continue;
      absl::StatusOr<Contents> contents =
          table.Split("", is_named ? name : std::string("file") + suffix)->format->read(file);
      if (DetailsOf(contents.status()).reason != ErrorReason::kUnsupportedFormat) return contents;
    }
  }
  return Error(ErrorReason::kUnsupportedFormat,
               "no header gives its type; if it is raw data, say --raw TYPE[:SHAPE[:OFFSET]]");
}

}  // namespace tensorslice::format
