#include "format/formats.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "format/netcdf.h"
#include "format/npy.h"
#include "format/raw.h"
#include "format/readers.h"
#include "format/safetensors.h"
#include "format/upload.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

std::vector<Format> BuiltInFormats() {
  using enum Naming;
  using enum Rank;
  return {
      {{std::string(kUploadSuffix)}, ReadUpload},
      {{".npy"}, ReadNpy},
      {{".safetensors.index.json"}, ReadShardIndex, kStemAndKey, kFirst, ".safetensors"},
      {{".safetensors.index"}, ReadShardIndex, kStemAndKey, kFirst, ".safetensors", ".json"},
      {{".safetensors"}, ReadShardIndex, kStemAndKey, kFirst, ".safetensors", ".index.json"},
      {{".safetensors"}, ReadSafetensors, kStemAndKey},
      {{".npz"}, ReadNpz, kEither, kSecond},
      {{".pt", ".pth", ".pth.tar", ".ckpt"}, ReadPytorch, kEither, kSecond},
      {{".bin.index.json"}, ReadShardIndex, kStemAndKey, kSecond, ".bin"},
      {{".bin.index"}, ReadShardIndex, kStemAndKey, kSecond, ".bin", ".json"},
      {{".bin"}, ReadShardIndex, kStemAndKey, kSecond, ".bin", ".index.json"},
      {{".bin"}, ReadBin, kEither, kSecond},
      {{".idx"}, ReadMegatronIndex, kEither, kSecond, "", "", /*data_suffix=*/".bin"},
      // The server adds HDF5's row, which has these suffixes too.
      {{".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".h5ad", ".mat", ".nc", ".nc4"},
       ReadClassicNetcdf,
       kStemAndKey,
       kSecond},
  };
}

// Returns the stem of a file whose name, in lower case, is `lower`, if the name fits the row.
std::optional<std::string> StemFor(const Format& format, std::string_view file_name,
                                   std::string_view lower) {
  if (!lower.ends_with(format.after_variant)) return std::nullopt;
  lower.remove_suffix(format.after_variant.size());
  const size_t variant_at = format.after_variant.empty() ? lower.size() : lower.rfind('.');
  if (variant_at == std::string_view::npos) return std::nullopt;
  for (const std::string& suffix : format.suffixes) {
    if (variant_at <= suffix.size() || !lower.substr(0, variant_at).ends_with(suffix)) continue;
    if (suffix.empty()) return std::filesystem::path(file_name).stem();
    return std::string(file_name.substr(0, variant_at - suffix.size()))
        .append(file_name.substr(variant_at, lower.size() - variant_at));
  }
  return std::nullopt;
}

bool MatchesGlob(const std::string& glob, std::string_view folder, std::string_view file_name) {
  const std::string path = std::string(folder).append(file_name);
  const auto matches = [](const std::string& pattern, std::string_view text) {
    return fnmatch(pattern.c_str(), std::string(text).c_str(), FNM_CASEFOLD) == 0;
  };
  if (glob.find('/') == std::string::npos) return matches(glob, file_name);
  if (glob.starts_with("./")) return matches(glob.substr(2), path);
  return matches(glob, path) || (glob.starts_with("**/") && matches(glob.substr(3), path));
}

struct ForeignFormat {
  std::string_view extensions;  // A space follows each.
  std::string_view remark;
};

constexpr auto kForeignFormats = std::to_array<ForeignFormat>({
    {".raw .dat ", "may be raw data, whose type --raw can declare"},
    {".gz .zst .zip .tar ", "is compressed or archived"},
});

}  // namespace

absl::StatusOr<Format> DeclareRawFormat(std::string_view declaration) {
  const size_t equals = declaration.rfind('=');
  if (equals == 0 || equals == std::string_view::npos)
    return Error(ErrorReason::kInvalidName, "%s is not GLOB=TYPE[:SHAPE[:OFFSET]]",
                 Quote(declaration));
  TS_ASSIGN_OR_RETURN(const RawLayout layout, RawLayout::Parse(declaration.substr(equals + 1)));
  std::string glob(declaration.substr(0, equals));
  absl::StripAsciiWhitespace(&glob);

  if (glob.starts_with('/'))
    return Error(ErrorReason::kInvalidName, "%s must be a path within the data directory",
                 Quote(glob));
  // The files of a glob without an extension are found only by listing their folder.
  std::string suffix = absl::AsciiStrToLower(std::filesystem::path(glob).extension().native());
  if (suffix.find_first_of("*?[]\\") != std::string::npos) suffix.clear();
  return Format{.suffixes = {std::move(suffix)},
                .read = [layout](const HeaderSource& file) { return layout.Read(file); },
                .rank = Rank::kSecond,
                .glob = std::move(glob)};
}

FormatTable::FormatTable(std::span<const Format> added) : rows_(BuiltInFormats()) {
  rows_.insert(std::ranges::find(rows_, Rank::kSecond, &Format::rank), added.begin(), added.end());
}

std::span<const FolderFormat> FormatTable::folder_rows() {
  static const std::array rows = {ZarrFormat()};
  return rows;
}

const Format& FormatTable::WithSuffix(std::string_view suffix) const {
  const auto found = std::ranges::find_if(rows_, [&](const Format& format) {
    return format.after_variant.empty() && format.glob.empty() &&
           std::ranges::count(format.suffixes, suffix) > 0;
  });
  assert(found != rows_.end());
  return *found;
}

std::optional<FileName> FormatTable::Split(std::string_view folder,
                                           std::string_view file_name) const {
  const std::string lower = absl::AsciiStrToLower(std::string(file_name));
  for (const Format& format : rows_) {
    std::optional<std::string> stem = StemFor(format, file_name, lower);
    if (stem && (format.glob.empty() || MatchesGlob(format.glob, folder, file_name)))
      return FileName{&format, *std::move(stem)};
  }
  return std::nullopt;
}

std::vector<std::string> FormatTable::FileNamesFor(std::string_view folder, const std::string& stem,
                                                   const Format& format) const {
  const size_t variant_at = format.after_variant.empty() ? stem.size() : stem.rfind('.');
  if (variant_at == std::string::npos) return {};
  const auto spell = [&](const std::string& suffix, const std::string& after_variant) {
    return stem.substr(0, variant_at) + suffix + stem.substr(variant_at) + after_variant;
  };
  const std::string after_variant(format.after_variant);
  std::vector<std::string> names;
  for (const std::string& suffix : format.suffixes) {
    std::string lower = spell(suffix, after_variant);
    // The stem can make this the name of another format's file, as "a.tensor" does.
    const auto split = Split(folder, lower);
    if (!split || split->format != &format || split->stem != stem) continue;
    names.push_back(std::move(lower));
    if (format.rank == Rank::kFirst)
      names.push_back(spell(absl::AsciiStrToUpper(suffix), absl::AsciiStrToUpper(after_variant)));
  }
  return names;
}

absl::StatusOr<const Format*> FormatTable::Recognize(const Format& format, const Blob& blob,
                                                     const HeaderSource& file) const {
  for (const Format& row : rows().subspan(&format - rows_.data())) {
    if (row.suffixes != format.suffixes) continue;
    TS_ASSIGN_OR_RETURN(const bool fits, row.recognizes ? row.recognizes(blob, file) : true);
    if (fits) return &row;
  }
  return Error(ErrorReason::kUnsupportedFormat, "it is not in the format that its name says");
}

absl::Status WhyNotRead(std::string_view path) {
  const std::filesystem::path file = path;
  const std::string word = absl::AsciiStrToLower(file.extension().native()) + ' ';
  const auto* known = std::ranges::find_if(kForeignFormats, [&](const ForeignFormat& format) {
    return word.size() > 1 && format.extensions.find(word) != std::string_view::npos;
  });
  return Error(ErrorReason::kUnsupportedFormat,
               "%s %s; this server reads .npy, .npz, .safetensors, PyTorch, token, Zarr, HDF5 and "
               "netCDF files",
               Quote(path),
               known != kForeignFormats.end() ? known->remark : "is in another format");
}

}  // namespace tensorslice::format
