#include "windows.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_format.h"
#include "pieces.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr int64_t kMaxCachedWindows = 4;
constexpr int64_t kCacheLineBytes = 64;

// How many times the bytes that it needs a range may load without windows.
constexpr int64_t kTolerableWaste = 4;

std::atomic<uint64_t> next_serial = 0;

// The most whole rows, of the highest rank, that fit in a window.
int64_t WindowElements(const StridedCopy& copy, int64_t window_bytes) {
  const int64_t limit = window_bytes / copy.element_bytes;
  int64_t row = 1;
  for (size_t i = copy.axes.size(); i-- > 0;) {
    if (copy.axes[i].count > limit / row) break;
    row *= copy.axes[i].count;
  }
  return limit / row * row;
}

}  // namespace

WindowCache::WindowCache(int64_t window_bytes)
    : ExpiringCache(kMaxCachedWindows * window_bytes), window_bytes_(window_bytes) {}

Windows::Windows(std::shared_ptr<WindowCache> cache, bool may_wait)
    : cache_(std::move(cache)), may_wait_(may_wait), serial_(next_serial++) {}

bool Windows::PayOff(const StridedCopy& copy, ElementRange range, bool in_memory) const {
  const auto has_list = [](const CopyAxis& axis) { return axis.list != nullptr; };
  if (copy.axes.size() < 2 || std::ranges::any_of(copy.axes, has_list)) {
    return false;  // A window's key could not describe a list.
  }
  const int64_t window = std::min(copy.ElementCount(), WindowElements(copy, max_bytes()));
  if (range.size() > window / 2) return false;
  if (!in_memory)
    return FetchCost(copy, range) > kTolerableWaste * range.size() * copy.element_bytes;

  // Neighbours in the source are a row apart in the result.
  const CopyAxis& rows = copy.axes.front();
  const int64_t row_elements = copy.ElementCount() / rows.count;
  const int64_t rows_in_range = (range.size() + row_elements - 1) / row_elements;
  return window / row_elements >= kTolerableWaste * rows_in_range &&
         std::abs(rows.byte_stride) <= kCacheLineBytes / kTolerableWaste / rows_in_range;
}

absl::Status Windows::Copy(const StridedCopy& copy, ElementRange range, Compute compute,
                           std::span<std::byte> out) const {
  const int64_t elements = WindowElements(copy, max_bytes());
  while (range.size() > 0) {
    const int64_t begin = range.begin / elements * elements;
    const ElementRange window{begin, begin + std::min(elements, copy.ElementCount() - begin)};
    TS_ASSIGN_OR_RETURN(const auto buffer, Get(copy, window, compute));
    const int64_t taken = std::min(range.end, window.end) - range.begin;
    const auto bytes = buffer->bytes().subspan((range.begin - begin) * copy.element_bytes,
                                               taken * copy.element_bytes);
    std::memcpy(out.data(), bytes.data(), bytes.size());
    out = out.subspan(bytes.size());
    range.begin += taken;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Buffer>> Windows::Get(const StridedCopy& copy,
                                                           ElementRange window,
                                                           Compute compute) const {
  const std::string key = absl::StrFormat("%d %d %s", serial_, window.begin, copy.ToString());
  if (auto cached = cache_->Find(key)) return cached;
  std::unique_lock lock(mutex_, std::defer_lock);
  if (may_wait_) {
    lock.lock();
    if (auto cached = cache_->Find(key)) return cached;
  }
  const int64_t bytes = window.size() * copy.element_bytes;
  TS_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
  TS_RETURN_IF_ERROR(compute(window, buffer.bytes()));
  auto computed = std::make_shared<const Buffer>(std::move(buffer));
  cache_->Put(key, computed, bytes);
  return computed;
}

}  // namespace tensorslice::server
