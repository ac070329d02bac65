#include "aliases.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "names.h"

namespace tensorslice::server {
namespace {

constexpr auto kZarrSuffixes = std::to_array<std::pair<const char*, Alias::Kind>>({
    {".zarr", Alias::Kind::kZarrFolder},
    {".zarr.zip", Alias::Kind::kZarrZip},
    {".zip", Alias::Kind::kZarrZip},
});

constexpr std::string_view kModels = "models--";
constexpr std::string_view kDataSets = "datasets--";

// A repository's name has one part or two. A data set's keeps the word in front, as on the hub.
std::optional<Alias> RepositoryAlias(const std::string& file_name) {
  const bool is_model = file_name.starts_with(kModels);
  if (!is_model && !file_name.starts_with(kDataSets)) return std::nullopt;
  std::string label =
      absl::StrReplaceAll(file_name.substr(is_model ? kModels.size() : 0), {{"--", "/"}});
  if (!IsPlainPath(label) || std::ranges::count(label, '/') > (is_model ? 1 : 2))
    return std::nullopt;
  return Alias{Alias::Kind::kHubRepository, std::move(label), file_name};
}

}  // namespace

std::optional<Alias> Alias::Of(const std::string& file_name, bool is_folder) {
  for (const auto& [suffix, kind] : kZarrSuffixes) {
    const size_t stem_bytes = file_name.size() - std::string_view(suffix).size();
    if (is_folder == (kind == Kind::kZarrFolder) && absl::EndsWithIgnoreCase(file_name, suffix) &&
        stem_bytes > 0)
      return Alias{kind, file_name.substr(0, stem_bytes), file_name};
  }
  return is_folder ? RepositoryAlias(file_name) : std::nullopt;
}

std::vector<Alias> Alias::AllFor(std::string_view name) {
  std::vector<Alias> aliases;
  const auto add_if_so_called = [&](const std::string& file_name, bool is_folder,
                                    std::string_view label) {
    if (std::optional<Alias> alias = Of(file_name, is_folder); alias && alias->label == label)
      aliases.push_back(*std::move(alias));
  };
  const std::string stem(name.substr(0, name.find('/')));
  for (const auto& [suffix, kind] : kZarrSuffixes)
    add_if_so_called(stem + suffix, kind == Kind::kZarrFolder, stem);
  if (const std::optional<Alias> archive = Of(stem, /*is_folder=*/false))
    aliases.push_back({archive->kind, stem, stem});
  size_t end = stem.size();
  for (int parts = 1; parts <= 3 && end < name.size(); ++parts, end = name.find('/', end + 1)) {
    const std::string label(name.substr(0, end));
    const std::string joined = absl::StrReplaceAll(label, {{"/", "--"}});
    add_if_so_called(std::string(kModels) + joined, true, label);
    add_if_so_called(joined, true, label);
  }
  return aliases;
}

}  // namespace tensorslice::server
