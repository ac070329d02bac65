#include "format/formats.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "format/npy.h"
#include "format/safetensors.h"
#include "format/shard_index.h"
#include "format/upload.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

constexpr auto kFormats = std::to_array<Format>({
    {kUploadSuffix, ReadUpload},
    {".npy", ReadNpy},
    {".safetensors.index.json", ReadShardIndex, true, ".safetensors"},
    {".safetensors.index", ReadShardIndex, true, ".safetensors", ".json"},
    {".safetensors", ReadShardIndex, true, ".safetensors", ".index.json"},
    {".safetensors", ReadSafetensors, true},
});

struct ForeignFormat {
  std::string_view extensions;  // A space follows each.
  std::string_view remark;
};

constexpr auto kForeignFormats = std::to_array<ForeignFormat>({
    {".pt .pth .ckpt ", "is a PyTorch checkpoint"},
    {".npz ", "is a NumPy archive"},
    {".bin .raw .dat ", "may be raw data, with no type or shape"},
    {".h5 .hdf5 .h5ad ", "is an HDF5 file"},
    {".nc .nc4 ", "is a netCDF file"},
    {".zarr ", "is a Zarr store"},
    {".gz .zst .zip .tar ", "is compressed or archived"},
});

}  // namespace

std::span<const Format> Formats() { return kFormats; }

const Format& FormatWithSuffix(std::string_view suffix) {
  const auto* found = std::ranges::find_if(kFormats, [&](const Format& format) {
    return format.suffix == suffix && format.after_variant.empty();
  });
  assert(found != kFormats.end());
  return *found;
}

std::optional<FileName> SplitFileName(std::string_view file_name) {
  const std::string lower = absl::AsciiStrToLower(std::string(file_name));
  for (const Format& format : kFormats) {
    std::string_view rest = lower;
    if (!rest.ends_with(format.after_variant)) continue;
    rest.remove_suffix(format.after_variant.size());
    const size_t variant_at = format.after_variant.empty() ? rest.size() : rest.rfind('.');
    if (variant_at <= format.suffix.size() || variant_at > rest.size() ||
        !rest.substr(0, variant_at).ends_with(format.suffix)) {
      continue;
    }
    std::string stem(file_name.substr(0, variant_at - format.suffix.size()));
    return FileName{&format, stem.append(file_name.substr(variant_at, rest.size() - variant_at))};
  }
  return std::nullopt;
}

std::vector<std::string> FileNamesFor(const std::string& stem, const Format& format) {
  const size_t variant_at = format.after_variant.empty() ? stem.size() : stem.rfind('.');
  if (variant_at == std::string::npos) return {};
  const auto spell = [&](const std::string& suffix, const std::string& after_variant) {
    return stem.substr(0, variant_at) + suffix + stem.substr(variant_at) + after_variant;
  };
  const std::string suffix(format.suffix);
  const std::string after_variant(format.after_variant);
  const std::string lower = spell(suffix, after_variant);
  // The stem can make it the name of another format, as "a.tensor" does.
  if (const auto split = SplitFileName(lower); !split || split->format != &format) return {};
  return {lower, spell(absl::AsciiStrToUpper(suffix), absl::AsciiStrToUpper(after_variant))};
}

bool IsForeignDirectory(std::string_view path) {
  return absl::EndsWithIgnoreCase(std::string(path), ".zarr/");
}

absl::Status WhyNotRead(std::string_view path) {
  const std::filesystem::path file = path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
  const std::string word = absl::AsciiStrToLower(file.extension().native()) + ' ';
  const auto* known = std::ranges::find_if(kForeignFormats, [&](const ForeignFormat& format) {
    return word.size() > 1 && format.extensions.find(word) != std::string_view::npos;
  });
  return Error(ErrorReason::kUnsupportedFormat,
               "%s %s; this server reads .npy and .safetensors files", Quote(path),
               known != kForeignFormats.end() ? known->remark : "is in another format");
}

}  // namespace tensorslice::format
