#include "catalog/recent_names.h"

#include <sys/stat.h>

#include "io/file_state.h"

namespace tensorslice::server {

void RecentNames::Remember(const std::string& name, const StoredArray& array,
                           std::span<const std::string> visited, absl::Time start) {
  const Blob::Description& file = array.file->description();
  if (root_.empty() || !array.file->IsWarm(0) ||
      (array.folder && array.folder->open_file() != nullptr))
    return;
  auto entry = std::make_shared<Remembered>(Remembered{array.file, array});
  entry->array.file = nullptr;
  entry->array.tensor.labels = nullptr;
  for (const std::string& path : visited) {
    auto& [whole_path, status] = entry->visited.emplace_back(root_ + path, io::FileStatus{});
    // What had settled before the look-up began is now as the look-up saw it.
    if (stat(whole_path.c_str(), &status) != 0 ||
        !io::HasSettled(status, absl::ToChronoTime(start)))
      return;
    if (path == file.path && io::FingerprintOf(status) != file.fingerprint) return;
  }
  names_.Put(name, std::move(entry));
}

std::optional<StoredArray> RecentNames::Find(const std::string& name,
                                             std::shared_ptr<const void>* last) {
  const auto entry = names_.Find(name);
  BlobPointer blob = entry ? entry->file.lock() : nullptr;
  if (blob == nullptr || !blob->IsWarm(0)) return std::nullopt;
  const auto* checked = last != nullptr ? static_cast<const Remembered*>(last->get()) : nullptr;
  for (size_t i = 0; i < entry->visited.size(); ++i) {
    const auto& [path, then] = entry->visited[i];
    if (checked != nullptr && i < checked->visited.size() && checked->visited[i].first == path &&
        io::SameState(checked->visited[i].second, then))
      continue;
    if (io::FileStatus now{}; stat(path.c_str(), &now) != 0 || !io::SameState(then, now))
      return std::nullopt;
  }
  if (last != nullptr) *last = entry;
  StoredArray array = entry->array;
  array.file = std::move(blob);
  return array;
}

}  // namespace tensorslice::server
