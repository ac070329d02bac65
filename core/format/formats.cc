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

// No header has 4 GiB, and without that test one raw file in 50 would pass.
bool HasSafetensorsMark(std::string_view start) {
  return LooksLikeSafetensors(start) && start.find_first_not_of('\0', 4) == 8 &&
         start.find('{', 8) == start.find_first_not_of(" \t\r\n", 8) &&
         start.find('"', 8) == start.find_first_not_of("{ \t\r\n", 8);
}

absl::StatusOr<Contents> ReadAnyZip(const HeaderSource& file) {
  absl::StatusOr<Contents> checkpoint = ReadPytorch(file);
  if (DetailsOf(checkpoint.status()).reason != ErrorReason::kUnsupportedFormat) return checkpoint;
  return ReadNpz(file);
}

absl::StatusOr<Contents> RefuseHdf5(const HeaderSource& file) {
  TS_RETURN_IF_ERROR(CheckHdf5(file));
  return Error(
      ErrorReason::kUnsupportedFormat,
      "only the server reads HDF5 and netCDF-4: run tensorslice-server --data on this file");
}

absl::StatusOr<Contents> RefuseUnmarked(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const std::string start, file.Read(0, std::min<int64_t>(file.size(), 8)));
  TS_RETURN_IF_ERROR(CheckNoOlderKin(start));
  return Error(
      ErrorReason::kUnsupportedFormat,
      "it starts with %s, unlike the .npy, .npz, .safetensors, PyTorch, token, HDF5, "
      "netCDF, TIFF and NIfTI files that are read; if it is raw data, --raw can declare its type",
      Quote(start));
}

std::vector<Format> BuiltInFormats() {
  using enum Naming;
  using enum Rank;
  return {
      {{std::string(kUploadSuffix)}, ReadUpload, kStemOrKeys},
      {.suffixes = {".npy"}, .read = ReadNpy, .naming = kStemOrKeys, .has_mark = LooksLikeNpy},
      {{".safetensors.index.json"}, ReadShardIndex, kStemAndKey, kFirst, ".safetensors"},
      {{".safetensors.index"}, ReadShardIndex, kStemAndKey, kFirst, ".safetensors", ".json"},
      {{".safetensors"}, ReadShardIndex, kStemAndKey, kFirst, ".safetensors", ".index.json"},
      {.suffixes = {".safetensors"},
       .read = ReadSafetensors,
       .naming = kStemAndKey,
       .has_mark = HasSafetensorsMark},
      {{".npz"}, ReadNpz, kEither, kSecond},
      {{".pt", ".pth", ".pth.tar", ".ckpt"}, ReadPytorch, kEither, kSecond},
      {{".bin.index.json"}, ReadShardIndex, kStemAndKey, kSecond, ".bin"},
      {{".bin.index"}, ReadShardIndex, kStemAndKey, kSecond, ".bin", ".json"},
      {{".bin"}, ReadShardIndex, kStemAndKey, kSecond, ".bin", ".index.json"},
      {.suffixes = {".bin"},
       .read = ReadBin,
       .naming = kEither,
       .rank = kSecond,
       .has_mark = LooksLikeBin,
       .yields_to_marks = true},
      {{".idx"}, ReadMegatronIndex, kEither, kSecond, "", "", /*data_suffix=*/".bin"},
      // The server adds a row that comes before this one, and reads the files.
      {.suffixes = {".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".h5ad", ".mat", ".nc", ".nc4"},
       .read = RefuseHdf5,
       .naming = kStemAndKey,
       .rank = kSecond,
       .has_mark = LooksLikeHdf5,
       .yields_to_marks = true},
      {.read = ReadClassicNetcdf,
       .naming = kStemAndKey,
       .rank = kSecond,
       .has_mark = LooksLikeClassicNetcdf},
      {.read = ReadAnyZip, .naming = kEither, .rank = kSecond, .has_mark = LooksLikeZip},
      {.suffixes = {".ome.tif", ".ome.tiff", ".ome.btf", ".tif", ".tiff", ".btf"},
       .read = ReadTiff,
       .naming = kEither,
       .rank = kThird,
       .has_mark = LooksLikeTiff},
      {.suffixes = {".nii", ".nii.gz"},
       .read = ReadNifti,
       .naming = kStemOrKeys,
       .rank = kThird,
       .has_mark = LooksLikeNifti},
      {.suffixes = {""},
       .read = RefuseUnmarked,
       .naming = kEither,
       .rank = kUnnamed,
       .yields_to_marks = true},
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

// Files with these extensions are opened only when they are asked for by their whole names. That
// keeps a listing quick among pictures, text and code. Each extension has a space on both sides.
constexpr std::string_view kOfArchives = " .7z .bz2 .gz .jar .rar .tar .tgz .whl .xz .zip .zst ";
constexpr std::string_view kOfOthers =
    " .arrow .avi .bmp .c .cc .cfg .cpp .crdownload .css .csv .dcm .distcp .doc .docx .flac .gif .h"
    " .htm .html .incomplete .ini .ipynb .jpeg .jpg .js .json .jsonl .lock .log .m .md .md5 .mkv "
    ".mov"
    " .mp3 .mp4 .o .ogg .parquet .part .pdf .png .pptx .py .pyc .r .rst .sh .so .svg .tfrecord"
    " .tmp .toml .tsv .txt .wav .webm .webp .xls .xlsx .xml .yaml .yml ";

std::string ExtensionOf(std::string_view path) {
  return absl::AsciiStrToLower(std::filesystem::path(path).extension().native());
}

bool IsAmong(std::string_view extensions, const std::string& extension) {
  return extensions.find(' ' + extension + ' ') != std::string_view::npos;
}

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
  std::string suffix = ExtensionOf(glob);
  if (suffix.find_first_of("*?[]\\") != std::string::npos) suffix.clear();
  // Reading a byte shows whether the size is true, which a bucket's listing does not.
  const auto read = [layout](const HeaderSource& file) -> absl::StatusOr<Contents> {
    TS_RETURN_IF_ERROR(file.Read(0, std::min<int64_t>(file.size(), 1)).status());
    return layout.Read(file);
  };
  return Format{.suffixes = {std::move(suffix)},
                .read = read,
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

const Format& FormatTable::folder_index() {
  static const Format row = {
      {".metadata"}, ReadDistributedCheckpoint, Naming::kStemAndKey, Rank::kSecond, ".distcp"};
  return row;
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
  for (const Format& format : rows().first(rows_.size() - 1)) {
    std::optional<std::string> stem = StemFor(format, file_name, lower);
    if (stem && (format.glob.empty() || MatchesGlob(format.glob, folder, file_name)))
      return FileName{&format, *std::move(stem)};
  }
  const std::string extension = ExtensionOf(file_name);
  if (IsAmong(kOfArchives, extension) || IsAmong(kOfOthers, extension)) return std::nullopt;
  // "run.001" and "run.002" are two files, and "a.npy.bak" must leave "a.npy" its whole name.
  const std::string_view stem = file_name.substr(0, file_name.size() - extension.size());
  const std::string inner = ExtensionOf(stem);
  const bool keeps_all = extension.find_first_not_of(".0123456789") == std::string::npos ||
                         std::ranges::any_of(rows_, [&](const Format& row) {
                           return !inner.empty() && std::ranges::count(row.suffixes, inner) > 0;
                         });
  return FileName{&unnamed(), std::string(keeps_all ? file_name : stem)};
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

absl::StatusOr<const Format*> FormatTable::Recognize(const Format& format,
                                                     const HeaderSource& file) const {
  if (!format.yields_to_marks) return &format;
  TS_ASSIGN_OR_RETURN(const std::string start, file.Read(0, std::min(file.size(), kMarkBytes)));
  const auto marked = std::ranges::find_if(rows_, [&](const Format& row) {
    return row.has_mark != nullptr && row.has_mark(start) &&
           (format.naming == Naming::kEither || row.naming == format.naming);
  });
  return marked != rows_.end() ? &*marked : &format;
}

absl::Status WhyNotRead(std::string_view path) {
  return Error(ErrorReason::kUnsupportedFormat,
               "%s is named like %s; this server reads .npy, .npz, .safetensors, PyTorch, token, "
               "Zarr, HDF5, netCDF, TIFF and NIfTI files",
               Quote(path),
               IsAmong(kOfArchives, ExtensionOf(path)) ? "a compressed or archived file"
                                                       : "a file in another format");
}

}  // namespace tensorslice::format
