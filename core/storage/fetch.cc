#include "storage/fetch.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <vector>

namespace tensorslice {

void StartFetches(std::span<WantedRange* const> wanted) {
  const auto file_of = [](const WantedRange& each) -> const std::string& {
    return each.blob->description().fingerprint;
  };
  std::vector<size_t> by_place(wanted.size());
  std::iota(by_place.begin(), by_place.end(), 0);
  std::ranges::sort(by_place, {}, [&](size_t i) {
    return std::tie(file_of(*wanted[i]), wanted[i]->range.begin);
  });

  int64_t total_bytes = 0;
  for (const WantedRange* each : wanted) total_bytes += each->range.size();
  const int64_t max_bytes = MaxJoinedBytesOf(total_bytes);
  std::vector<WantedRange> requests;
  std::vector<size_t> request_of(wanted.size());
  for (const size_t i : by_place) {
    const WantedRange& next = *wanted[i];
    if (requests.empty() || file_of(next) != file_of(requests.back()) ||
        next.range.begin - requests.back().range.end > kMaxJoinedGapBytes ||
        next.range.end - requests.back().range.begin > max_bytes)
      requests.push_back(next);
    requests.back().range.end = std::max(requests.back().range.end, next.range.end);
    request_of[i] = requests.size() - 1;
  }
  for (size_t i = 0; i < wanted.size(); ++i) {
    auto& [blob, range, fetch] = requests[request_of[i]];
    // A shared request keeps its blob, whose own range may be given up before the others.
    if (fetch == nullptr)
      fetch = Converted<FetchedBytes>(blob->StartFetch(range),
                                      [kept = blob](FetchedBytes bytes) { return bytes; });
    wanted[i]->fetch = fetch;
  }
}

}  // namespace tensorslice
