#include "server/remote_blob.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace tensorslice::server {

// The requests start in the order in which they are first wanted.
void StartFetches(std::span<WantedRange> wanted) {
  std::vector<WantedRange*> by_place;
  for (WantedRange& each : wanted) by_place.push_back(&each);
  const auto file_of = [](const WantedRange* each) -> const std::string& {
    return each->blob->description().fingerprint;
  };
  std::ranges::sort(by_place, {}, [&](const WantedRange* each) {
    return std::tie(file_of(each), each->range.begin);
  });

  struct Joined {
    const WantedRange* first;
    ElementRange range;
    std::shared_ptr<Fetch> fetch;
  };
  std::vector<Joined> joined;
  std::vector<size_t> joined_into(wanted.size());
  for (const WantedRange* each : by_place) {
    if (joined.empty() || file_of(each) != file_of(joined.back().first) ||
        each->range.begin - joined.back().range.end > kMaxJoinedGapBytes ||
        each->range.end - joined.back().range.begin > kMaxJoinedBytes)
      joined.push_back({each, each->range});
    joined.back().range.end = std::max(joined.back().range.end, each->range.end);
    joined_into[each - wanted.data()] = joined.size() - 1;
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    auto& [first, range, fetch] = joined[joined_into[i]];
    if (fetch == nullptr) fetch = first->blob->StartFetch(range);
    wanted[i].fetch = fetch;
  }
}

}  // namespace tensorslice::server
