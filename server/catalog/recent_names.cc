#include "catalog/recent_names.h"

namespace tensorslice::server {

void RecentNames::Remember(const std::string& name, const StoredArray& array,
                           std::span<const std::string> visited, absl::Time start) {
  if (!array.file->IsWarm(0) || (array.folder && array.folder->open_file() != nullptr)) return;
  std::optional<Trail> trail = Trail::Of(root_, visited, *array.file, start);
  if (!trail) return;
  const auto& labels = array.tensor.labels;
  auto entry = std::make_shared<Remembered>(
      Remembered{array.file, labels, labels != nullptr, array, *std::move(trail)});
  entry->array.file = nullptr;
  entry->array.tensor.labels = nullptr;
  names_.Put(name, std::move(entry));
}

std::optional<StoredArray> RecentNames::Find(const std::string& name,
                                             std::shared_ptr<const void>* last) {
  const auto entry = names_.Find(name);
  BlobPointer blob = entry ? entry->file.lock() : nullptr;
  if (blob == nullptr || !blob->IsWarm(0)) return std::nullopt;
  auto labels = entry->labels.lock();
  const auto* checked = last != nullptr ? static_cast<const Remembered*>(last->get()) : nullptr;
  if ((entry->has_labels && labels == nullptr) ||
      !entry->trail.Holds(checked != nullptr ? &checked->trail : nullptr))
    return std::nullopt;
  if (last != nullptr) *last = entry;
  mount_.NoteUse(blob->description().path);
  StoredArray array = entry->array;
  array.file = std::move(blob);
  array.tensor.labels = std::move(labels);
  return array;
}

}  // namespace tensorslice::server
