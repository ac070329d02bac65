// The floor: a loop that touches the cache lines that an operation must, and computes nothing.

// Built for this CPU alone. Highway 1.0 otherwise refuses a baseline as new as Sapphire Rapids.
#define HWY_COMPILE_ONLY_STATIC
#include <hwy/cache_control.h>
#include <hwy/highway.h>
#include <oneapi/tbb/parallel_for.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tensorslice/footprint.h"
#include "tensorslice/plan.h"

namespace tensorslice {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kLineBytes = 64;
constexpr int64_t kLinesAhead = 32;

struct Floor {
  std::vector<uint32_t> source_lines;  // Followed by kLinesAhead zeros.
  int64_t out_lines;
};

// Does part `part` of `parts`, spreading the reads evenly among the writes.
template <bool kStreaming>
void Touch(const Floor& floor, const uint8_t* source, uint8_t* out, int64_t part, int64_t parts) {
  const hn::CappedTag<uint8_t, kLineBytes> d;
  const int64_t reads = std::ssize(floor.source_lines) - kLinesAhead;
  const int64_t writes = floor.out_lines;
  const int64_t first = writes * part / parts;
  const int64_t end = writes * (part + 1) / parts;
  const uint32_t* next = &floor.source_lines[reads * first / writes];
  int64_t reads_due = reads * first % writes;
  auto seen = hn::Iota(d, 1);  // Some processors write lines of zeros twice as fast as others.
  for (uint8_t* line = out + first * kLineBytes; line < out + end * kLineBytes;
       line += kLineBytes) {
    for (reads_due += reads; reads_due >= writes; reads_due -= writes, ++next) {
      __builtin_prefetch(source + next[kLinesAhead] * kLineBytes);
      seen = hn::Xor(seen, hn::Load(d, source + *next * kLineBytes));
    }
    if (!kStreaming) __builtin_prefetch(line + kLinesAhead * kLineBytes);
    for (size_t i = 0; i < kLineBytes; i += hn::Lanes(d)) {
      kStreaming ? hn::Stream(seen, d, line + i) : hn::Store(seen, d, line + i);
    }
  }
  hwy::FlushStream();
}

}  // namespace

extern "C" {

// The source and the output of `plan` both start at a cache line.
Floor* MakeFloor(const Plan* plan) {
  std::vector<uint32_t> lines;
  const auto add_lines = [&](const Transfer& transfer, std::span<std::byte> /*out*/) {
    if (transfer.constant != nullptr) return absl::OkStatus();
    const Footprint footprint(transfer.copy, kLineBytes - 1);
    for (int64_t span = 0; span < footprint.span_count(); ++span) {
      const int64_t begin = footprint.SpanOffset(span);
      const int64_t end = begin + footprint.span_bytes();
      for (int64_t line = begin / kLineBytes; line * kLineBytes < end; ++line) {
        lines.push_back(static_cast<uint32_t>(line));
      }
    }
    return absl::OkStatus();
  };
  if (plan->progression() == nullptr) {
    std::vector<std::byte> out(plan->result().byte_count());
    plan->ForEachTransfer({0, plan->result().element_count()}, out, add_lines).IgnoreError();
  }
  lines.resize(lines.size() + kLinesAhead);
  return new Floor{std::move(lines), plan->result().byte_count() / kLineBytes};
}

// Reads each part as that many streams, and writes nothing.
void RunReadingFloor(const uint8_t* source, int64_t bytes, int64_t parts, int64_t streams) {
  const int64_t stream_bytes = bytes / kLineBytes / parts / streams * kLineBytes;
  tbb::parallel_for(int64_t{0}, parts, [=](int64_t part) {
    const hn::CappedTag<uint8_t, kLineBytes> d;
    auto seen = hn::Zero(d);
    for (int64_t at = 0; at < stream_bytes; at += kLineBytes) {
      for (int64_t stream = part * streams; stream < (part + 1) * streams; ++stream) {
        const uint8_t* line = source + stream * stream_bytes + at;
        __builtin_prefetch(line + kLinesAhead * kLineBytes);
        seen = hn::Xor(seen, hn::Load(d, line));
      }
    }
    [[maybe_unused]] const volatile uint8_t used = hn::GetLane(seen);
  });
}

void FreeFloor(Floor* floor) { delete floor; }

void RunFloor(const Floor* floor, const uint8_t* source, uint8_t* out, int64_t parts,
              bool streaming) {
  const auto touch = [&](int64_t part) {
    (streaming ? Touch<true> : Touch<false>)(*floor, source, out, part, parts);
  };
  if (parts == 1) return touch(0);
  tbb::parallel_for(int64_t{0}, parts, touch);
}

}  // extern "C"
}  // namespace tensorslice
