// Which files of a folder make it a Zarr array or group. Version 3 has zarr.json for both. Version
// 2 has .zarray or .zgroup, and the attributes in .zattrs.
#include <array>

#include "format/readers.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {
namespace {

const Format kArrayFile{.read = ReadZarrMetadata};
const Format kAttributesFile{.read = ReadZarrAttributes};
const Format kGroupFile{.read = ReadZarrGroup};

// A site that has denied zarr.json, which an array or a group of version 2 lacks, says so of any
// missing file.
absl::StatusOr<std::optional<ParsedFile>> ParseAttributes(const FolderSource& folder,
                                                          const absl::Status& of_version_3) {
  absl::StatusOr<std::optional<ParsedFile>> file = folder.Parse(".zattrs", kAttributesFile);
  if (absl::IsPermissionDenied(file.status()) && absl::IsPermissionDenied(of_version_3))
    return std::nullopt;
  return file;
}

absl::StatusOr<std::optional<FolderArray>> ReadArrayFolder(const FolderSource& folder) {
  const bool is_unlisted = folder.ProbeIfUnlisted(
      std::array<std::string, 4>{"zarr.json", ".zarray", ".zattrs", ".zgroup"});
  absl::Status denial;
  for (const std::string name : {"zarr.json", ".zarray"}) {
    const auto parsed = folder.Parse(name, kArrayFile);
    if (is_unlisted && absl::IsPermissionDenied(parsed.status())) {
      denial.Update(parsed.status());
      continue;
    }
    TS_ASSIGN_OR_RETURN(const std::optional<ParsedFile> metadata, parsed);
    if (!metadata) continue;
    const Contents::Entry* entry = metadata->contents->Find("");
    if (entry == nullptr) return std::nullopt;
    TS_ASSIGN_OR_RETURN(StoredTensor tensor, metadata->contents->TensorOf(*entry));
    if (name == ".zarray") {
      TS_ASSIGN_OR_RETURN(const auto attributes, ParseAttributes(folder, denial));
      if (attributes) tensor.labels = attributes->contents->labels();
    }
    return FolderArray{metadata->blob, std::move(tensor)};
  }
  if (denial.ok() || folder.Has(".zgroup").value_or(false)) return std::nullopt;
  return denial;
}

absl::StatusOr<std::optional<Labels>> ReadGroupFolder(const FolderSource& folder) {
  const auto of_version_3 = folder.Parse("zarr.json", kGroupFile);
  if (of_version_3.ok() && *of_version_3) return *(*of_version_3)->contents->labels();
  TS_ASSIGN_OR_RETURN(const bool is_version_2, folder.Has(".zgroup"));
  if (!is_version_2) {
    TS_RETURN_IF_ERROR(of_version_3.status());
    return std::nullopt;
  }
  TS_ASSIGN_OR_RETURN(const auto attributes, ParseAttributes(folder, of_version_3.status()));
  return attributes ? *attributes->contents->labels() : Labels();
}

absl::StatusOr<ContentsPointer> ReadConsolidated(const FolderSource& folder) {
  absl::Status denial;
  for (const char* name : {"zarr.json", ".zmetadata"}) {
    const auto file = folder.Parse(name, kGroupFile);
    if (!file.ok() && !absl::IsPermissionDenied(file.status())) return file.status();
    denial.Update(file.status());
    if (file.ok() && *file && !(*file)->contents->GroupsFrom().empty()) return (*file)->contents;
  }
  return Error(ErrorReason::kUnsupportedFormat,
               "a URL cannot be listed, unless it is a Zarr store with consolidated metadata; its "
               "tensors can still be asked for by name%s%s",
               denial.ok() ? "" : "; ", denial.message());
}

}  // namespace

FolderFormat ZarrFormat() {
  return {.name = "Zarr",
          .suffix = ".zarr",
          .markers = {"zarr.json", ".zarray", ".zgroup"},
          .read_array = ReadArrayFolder,
          .read_group = ReadGroupFolder,
          .read_members = ReadConsolidated};
}

}  // namespace tensorslice::format
