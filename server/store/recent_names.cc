#include "recent_names.h"

#include <sys/stat.h>

#include "io/file_state.h"

namespace tensorslice::server {

void RecentNames::Remember(const std::string& name, const FoundTensor& found, absl::Time start) {
  const Blob::Description& file = found.file.blob->description();
  if (!found.file.blob->IsWarm(0) ||
      (found.chunk_files && found.chunk_files->open_file() != nullptr))
    return;
  auto entry = std::make_shared<Entry>(Entry{found.file.blob, found.ToStoredArray()});
  entry->array.file = nullptr;
  entry->array.tensor.labels = nullptr;
  for (const std::string& path : found.visited) {
    auto& [whole_path, status] = entry->visited.emplace_back(root_ + path, io::FileStatus{});
    // What had settled before the search began is now as the search saw it.
    if (stat(whole_path.c_str(), &status) != 0 ||
        !io::HasSettled(status, absl::ToChronoTime(start)))
      return;
    if (path == file.path && io::FingerprintOf(status) != file.fingerprint) return;
  }
  entries_.Put(name, std::move(entry));
}

std::optional<StoredArray> RecentNames::Find(const std::string& name) {
  const auto entry = entries_.Find(name);
  BlobPointer blob = entry ? entry->blob.lock() : nullptr;
  if (blob == nullptr || !blob->IsWarm(0)) return std::nullopt;
  for (const auto& [path, then] : entry->visited) {
    if (io::FileStatus now{}; stat(path.c_str(), &now) != 0 || !io::SameState(then, now))
      return std::nullopt;
  }
  StoredArray array = entry->array;
  array.file = std::move(blob);
  return array;
}

}  // namespace tensorslice::server
