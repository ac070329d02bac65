#include "catalog/trail.h"

#include <sys/stat.h>

#include "io/file_state.h"

namespace tensorslice::server {

std::optional<Trail> Trail::Of(const std::string& root, std::span<const std::string> visited,
                               const Blob& file, absl::Time start) {
  if (root.empty()) return std::nullopt;
  const Blob::Description& found = file.description();
  Trail trail;
  trail.visited_.reserve(visited.size());
  for (const std::string& path : visited) {
    auto& [whole_path, status] = trail.visited_.emplace_back(root + path, io::FileStatus{});
    // What had settled before the look-up began is now as the look-up saw it.
    if (stat(whole_path.c_str(), &status) != 0 ||
        !io::HasSettled(status, absl::ToChronoTime(start)) ||
        (path == found.path && io::FingerprintOf(status) != found.fingerprint))
      return std::nullopt;
  }
  return trail;
}

bool Trail::Holds(const Trail* checked) const {
  for (size_t i = 0; i < visited_.size(); ++i) {
    const auto& [path, then] = visited_[i];
    if (checked != nullptr && i < checked->visited_.size() && checked->visited_[i].first == path &&
        io::SameState(checked->visited_[i].second, then))
      continue;
    if (io::FileStatus now{}; stat(path.c_str(), &now) != 0 || !io::SameState(then, now))
      return false;
  }
  return true;
}

int64_t Trail::MemoryBytes() const {
  size_t bytes = 0;
  for (const auto& step : visited_) bytes += sizeof(step) + step.first.capacity();
  return static_cast<int64_t>(bytes);
}

}  // namespace tensorslice::server
