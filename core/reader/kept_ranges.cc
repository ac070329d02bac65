#include "kept_ranges.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"

namespace tensorslice {
namespace {

using KeptRanges = std::vector<FetchedBytes>;  // The newest come first.

std::string KeyOfRanges(const Cell& block) {
  return absl::StrCat(block.source->file()->description().fingerprint, "ranges ",
                      block.source->tensor().byte_offset + block.number * Source::kBlockBytes);
}

const FetchedBytes* FindRange(const KeptRanges& kept, ByteRange range) {
  const auto found = std::ranges::find_if(
      kept, [&](const FetchedBytes& each) { return each.range.Contains(range); });
  return found != kept.end() ? &*found : nullptr;
}

}  // namespace

void RecallRanges(const Cell& block, std::span<WantedRange> wanted) {
  Caches* const caches = block.source->caches_of_ranges();
  const auto kept =
      caches != nullptr ? caches->chunks.Find<KeptRanges>(KeyOfRanges(block)) : nullptr;
  if (kept == nullptr) return;
  for (WantedRange& each : wanted) {
    const FetchedBytes* found = FindRange(*kept, each.range);
    if (found == nullptr) continue;
    ++caches->counts.found_in_cache;
    each.fetch = Deferred<FetchedBytes>(/*is_quick=*/true, [bytes = *found] { return bytes; });
  }
}

// Ranges may overlap, so the oldest go once a block has twice its size.
void KeepRanges(const Cell& block, std::span<const WantedRange> fetched) {
  constexpr int64_t kBytesOfARange = 128;
  Caches* const caches = block.source->caches_of_ranges();
  if (caches == nullptr) return;
  const std::string key = KeyOfRanges(block);
  const auto older = caches->chunks.Find<KeptRanges>(key);
  const auto has_all = [&](const KeptRanges& kept) {
    return std::ranges::all_of(
        fetched, [&](const WantedRange& each) { return FindRange(kept, each.range) != nullptr; });
  };
  const auto merge = [&](const Cache::Reserve& reserve) -> absl::StatusOr<KeptRanges> {
    KeptRanges merged;
    int64_t bytes = 0;
    for (const WantedRange& each : fetched) {
      TS_RETURN_IF_ERROR(reserve(each.range.size() + kBytesOfARange));
      const std::span<const std::byte> part = each.fetch->Await()->Narrowed(each.range).bytes();
      const auto copy = std::make_shared<const std::vector<std::byte>>(part.begin(), part.end());
      merged.push_back({each.range, copy->data(), copy});
      bytes += each.range.size() + kBytesOfARange;
    }
    const KeptRanges newer = merged;
    for (const FetchedBytes& each : older != nullptr ? *older : KeptRanges()) {
      if (FindRange(newer, each.range) != nullptr) continue;
      bytes += each.range.size() + kBytesOfARange;
      if (bytes > 2 * Source::kBlockBytes) break;
      TS_RETURN_IF_ERROR(reserve(each.range.size() + kBytesOfARange));
      merged.push_back(each);
    }
    return merged;
  };
  caches->chunks.Get<KeptRanges>(key, has_all, merge).IgnoreError();
}

}  // namespace tensorslice
