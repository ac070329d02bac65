#include "schedule.h"

#include <algorithm>
#include <utility>

#include "tensorslice/footprint.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice {

absl::Status Schedule::Add(const Source& source, const Transfer& transfer, std::span<std::byte> out,
                           ReserveBytes reserve) {
  constexpr int64_t kBytesOfAUse =
      3 * (sizeof(Use) + sizeof(size_t));  // A vector is copied as it doubles.
  const auto [place, is_new] = place_of_source_.try_emplace(&source, sources_.size());
  if (is_new) sources_.push_back(&source);
  size_t next = partitions_.size();
  TS_RETURN_IF_ERROR(Partition::Append(source.grid(), transfer, out, reserve, partitions_));
  for (; next < partitions_.size(); ++next) {
    const Partition& partition = partitions_[next];
    TS_RETURN_IF_ERROR(
        reserve(CheckedMultiply(partition.cell_count(), kBytesOfAUse).value_or(INT64_MAX / 4)));
    for (int64_t i = 0; i < partition.cell_count(); ++i)
      uses_.push_back({place->second, partition.CellAt(i), &partition, i});
  }
  return absl::OkStatus();
}

void Schedule::Sort() {
  std::ranges::sort(uses_, {}, [](const Use& use) { return std::pair(use.source, use.cell); });
  for (size_t i = 0; i < uses_.size(); ++i) {
    if (i == 0 || CellOf(uses_[i]) != CellOf(uses_[i - 1])) starts_.push_back(i);
  }
}

absl::Status Schedule::ForEachPiece(int64_t position, Plan::TransferVisitor visit) const {
  const size_t end = position + 1 < cell_count() ? starts_[position + 1] : uses_.size();
  for (size_t i = starts_[position]; i < end; ++i)
    TS_RETURN_IF_ERROR(uses_[i].partition->ForEachPiece(uses_[i].position, visit));
  return absl::OkStatus();
}

std::vector<ByteRange> Schedule::SpansOf(int64_t position) const {
  const int64_t gap = GapWorthReading(*CellAt(position).source);
  std::vector<ByteRange> spans;
  const auto close_gaps = [&] {
    std::ranges::sort(spans, {}, &ByteRange::begin);
    auto last = spans.begin();
    for (const ByteRange& span : spans) {
      if (span.begin - last->end > gap) *++last = span;
      last->end = std::max(last->end, span.end);
    }
    spans.erase(last + 1, spans.end());
  };
  const auto add = [&](const Transfer& piece, std::span<std::byte> /*out*/) {
    constexpr size_t kMaxSpans =
        4 * Source::kBlockBytes / kPageBytes;  // Closing gaps leaves a quarter.
    const Footprint footprint(piece.copy, gap);
    for (int64_t i = 0; i < footprint.span_count(); ++i) {
      spans.push_back(ByteRange{0, footprint.span_bytes()}.ShiftedBy(footprint.SpanOffset(i)));
      if (spans.size() == kMaxSpans) close_gaps();
    }
    return absl::OkStatus();
  };
  ForEachPiece(position, add).IgnoreError();
  close_gaps();
  return spans;
}

// Many pieces are taken to need the whole chunk.
ByteRange Schedule::HullOf(int64_t position) const {
  constexpr int kMaxPieces = 256;
  int pieces = 0;
  ByteRange hull{INT64_MAX, 0};
  const auto widen = [&](const Transfer& piece, std::span<std::byte> /*out*/) {
    const Footprint all(piece.copy, /*max_gap_bytes=*/INT64_MAX);
    hull = {std::min(hull.begin, all.SpanOffset(0)),
            std::max(hull.end, all.SpanOffset(0) + all.span_bytes())};
    return ++pieces <= kMaxPieces ? absl::OkStatus() : absl::AbortedError("");
  };
  return ForEachPiece(position, widen).ok()
             ? hull
             : ByteRange{0, CellAt(position).source->tensor().chunking->bytes};
}

}  // namespace tensorslice
