#include "names.h"

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "server/store.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// A file is named BASE + head or, if there is a tail, BASE + head + "." + VARIANT + tail. The stem
// of the second is BASE.VARIANT.
struct Spelling {
  FileKind kind;
  std::string_view head;
  std::string_view tail;
};

constexpr auto kSpellings = std::to_array<Spelling>({
    {FileKind::kNpy, ".npy"},
    {FileKind::kUpload, ".tensor.safetensors"},
    {FileKind::kSafetensors, ".safetensors"},
    {FileKind::kShardIndex, ".safetensors.index.json"},
    {FileKind::kShardIndex, ".safetensors.index", ".json"},
    {FileKind::kShardIndex, ".safetensors", ".index.json"},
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

std::vector<std::string> PartsOf(std::string_view path) {
  return absl::StrSplit(std::string(path), '/');
}

}  // namespace

std::string_view SuffixOf(FileKind kind) {
  return std::ranges::find(kSpellings, kind, &Spelling::kind)->head;
}

std::optional<NameParts> SplitFileName(std::string_view file_name) {
  const std::string lower = absl::AsciiStrToLower(std::string(file_name));
  for (const Spelling& spelling : kSpellings) {
    if (!lower.ends_with(spelling.tail)) continue;
    const size_t tail_at = lower.size() - spelling.tail.size();
    const size_t head_at = lower.substr(0, tail_at).rfind(spelling.head);
    if (head_at == 0 || head_at == std::string::npos) continue;
    const size_t variant_at = head_at + spelling.head.size();
    const std::string_view variant = file_name.substr(variant_at, tail_at - variant_at);
    if (spelling.tail.empty() ? variant.empty() : variant.size() > 1 && variant.rfind('.') == 0) {
      return NameParts{spelling.kind, std::string(file_name.substr(0, head_at)).append(variant)};
    }
  }
  return std::nullopt;
}

std::vector<std::string> FileNamesFor(const std::string& stem, FileKind kind) {
  std::vector<std::string> names;
  for (const Spelling& spelling : kSpellings) {
    const size_t variant_at = spelling.tail.empty() ? stem.size() : stem.rfind('.');
    if (spelling.kind != kind || variant_at == std::string::npos) continue;
    const auto spell = [&](const std::string& head, const std::string& tail) {
      return stem.substr(0, variant_at) + head + stem.substr(variant_at) + tail;
    };
    std::string name = spell(std::string(spelling.head), std::string(spelling.tail));
    // The stem may make it another kind's, as "a.tensor" does.
    if (const auto parts = SplitFileName(name); !parts || parts->kind != kind) continue;
    names.push_back(std::move(name));
    names.push_back(spell(absl::AsciiStrToUpper(std::string(spelling.head)),
                          absl::AsciiStrToUpper(std::string(spelling.tail))));
  }
  return names;
}

bool IsForeignDirectory(std::string_view path) {
  return absl::EndsWithIgnoreCase(std::string(path), ".zarr/");
}

absl::Status WhySkipped(std::string_view path) {
  const std::filesystem::path file = path.ends_with('/') ? path.substr(0, path.size() - 1) : path;
  const std::string word = absl::AsciiStrToLower(file.extension().native()) + ' ';
  const auto* known = std::ranges::find_if(kForeignFormats, [&](const ForeignFormat& format) {
    return word.size() > 1 && format.extensions.find(word) != std::string_view::npos;
  });
  return Error(ErrorReason::kUnsupportedFormat,
               "%s %s; this server reads .npy and .safetensors files", Quote(path),
               known != kForeignFormats.end() ? known->remark : "is in another format");
}

bool IsPlainPath(std::string_view path) {
  while (true) {
    const std::string_view part = path.substr(0, path.find('/'));
    if (part.empty() || part == "." || part == ".." || part.find('\0') != std::string_view::npos) {
      return false;
    }
    if (part.size() == path.size()) return true;
    path.remove_prefix(part.size() + 1);
  }
}

absl::Status CheckName(std::string_view name) {
  if (name.empty()) return Error(ErrorReason::kInvalidName, "the name is empty");
  if (name.size() > kMaxNameBytes) {
    return Error(ErrorReason::kLimitExceeded, "the name %s is longer than the limit of %d bytes",
                 Quote(name), kMaxNameBytes);
  }
  if (!IsUtf8(name)) {
    return Error(ErrorReason::kInvalidName, "the name %s is not UTF-8", Quote(name));
  }
  return absl::OkStatus();
}

absl::Status CheckUploadName(std::string_view name) {
  TS_RETURN_IF_ERROR(CheckName(name));
  const auto refuse = [&](std::string_view why) {
    return Error(ErrorReason::kInvalidName, "%s cannot be an upload's name: %s", Quote(name), why);
  };
  if (Escape(name) != name) return refuse("it has a control character");
  const std::vector<std::string> parts = PartsOf(name);
  for (const std::string& part : parts) {
    if (part.empty()) return refuse("it starts or ends with '/', or has two in a row");
    if (part.starts_with('.')) return refuse("a part of it starts with '.'");
    const size_t limit =
        NAME_MAX - (&part == &parts.back() ? SuffixOf(FileKind::kUpload).size() : 0);
    if (part.size() > limit) {
      return refuse(absl::StrFormat("a part has %d bytes; the limit is %d", part.size(), limit));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
