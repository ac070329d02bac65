// There are three ways from a blob to a result, of which the first is the fastest:
//
// 1. Mapped and in the page cache: the kernel reads the mapping, as it would any memory.
// 2. Mapped and cold: the system's read-ahead, which knows nothing of strides, is off. The spans
//    that a piece of the result needs are requested all at once, and then the kernel runs.
// 3. Not mapped: those spans are read into scratch memory, and the kernel runs on that.
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "member_checksum.h"
#include "server/stored_source.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/pieces.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr int64_t kMaxPrefetchBytes = int64_t{16} << 20U;
constexpr int64_t kMaxBriefFetchCost = int64_t{2} << 20U;

// Whether the spans, laid back to back, are the output.
bool IsVerbatim(const StridedCopy& packed) {
  int64_t stride = packed.element_bytes;
  for (size_t i = packed.axes.size(); i-- > 0; stride *= packed.axes[i].count) {
    if (packed.axes[i].list != nullptr || packed.axes[i].byte_stride != stride) return false;
  }
  return packed.swap_bytes == 1;
}

int64_t MajorFaults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_majflt;
}

// Touches a few of the range's elements, and tells whether this thread has had to wait for a page
// since it last asked. What the samples miss, the copy runs into, and the next range learns of.
bool LooksCold(const StridedCopy& copy, ElementRange range, std::span<const std::byte> data) {
  thread_local int64_t known_faults = MajorFaults();
  for (const int64_t element : {range.begin, range.begin + range.size() / 2, range.end - 1}) {
    int64_t offset = copy.byte_offset;
    int64_t rest = element;
    for (size_t i = copy.axes.size(); i-- > 0; rest /= copy.axes[i].count) {
      offset += copy.axes[i].ByteOffset(rest % copy.axes[i].count);
    }
    const volatile std::byte* sample = &data[offset];
    [[maybe_unused]] const std::byte touched = *sample;
  }
  const int64_t faults = MajorFaults();
  return std::exchange(known_faults, faults) != faults;
}

// Returns the elements of the most whole rows, of the highest rank, that fit `limit`.
int64_t WholeRowsWithin(int64_t limit, const StridedCopy& copy) {
  int64_t row = 1;
  for (auto axis = copy.axes.rbegin(); axis != copy.axes.rend() && axis->count <= limit / row;
       ++axis)
    row *= axis->count;
  return limit / row * row;
}

int WidestOf(const Plan& plan) {
  return std::max(plan.outline().element_bytes, ByteWidth(plan.result().type()));
}

class BlobSource final : public Source {
 public:
  BlobSource(Holding holding, std::span<const std::byte> whole_blob, int64_t band_bytes)
      : Source(holding.tensor.layout, std::move(holding.version),
               holding.tensor.packing ? holding.tensor.packing->byte_strides
                                      : std::span<const int64_t>()),
        blob_(std::move(holding.blob)),
        wanted_at_(holding.wanted_at),
        checksum_(std::move(holding.checksum)),
        offset_(holding.tensor.byte_offset),
        extent_bytes_(holding.tensor.ExtentBytes()),
        is_deflated_(holding.tensor.packing && holding.tensor.packing->deflated),
        is_mapped_(!whole_blob.empty()),
        mapped_(is_mapped_ ? whole_blob.subspan(offset_, extent_bytes_) : whole_blob),
        band_bytes_(band_bytes) {}

  const void* open_file() const override { return blob_->open_file(); }
  bool IsSequential() const override { return is_deflated_; }
  absl::Status Verify() const override { return blob_->ConfirmSince(wanted_at_); }

  Demand DemandOf(const Plan& plan) const override {
    // This is a band, and as much again in which to gather it before it is turned.
    const int64_t banded =
        2 * std::min(BandBytesOf(plan), plan.outline().ElementCount() * WidestOf(plan));
    const int64_t scratch =
        banded + (plan.copy() == nullptr
                      ? std::min(kMaxTransferScratchBytes,
                                 2 * plan.outline().ElementCount() * int64_t{sizeof(Element)})
                      : 0);
    if (!is_mapped_ || blob_->is_far())
      return {blob_->is_far() ? Work::kFetch : Work::kRead,
              scratch + std::min(kMaxReadScratchBytes, extent_bytes_)};
    const bool is_brief =
        blob_->IsWarm() &&
        (checksum_ == nullptr ||
         !checksum_->IsDueAfter(plan.outline().ElementCount() * WidestOf(plan))) &&
        FetchCost(plan.outline(), {0, plan.result().element_count()}) <= kMaxBriefFetchCost;
    return {is_brief ? Work::kBrief : Work::kCompute, scratch};
  }

  // A chunk of a transposition lies thinly over the whole file, and the next one lies in the same
  // pages and cache lines. Where that wastes most of what is loaded, a band of chunks is computed
  // at once.
  int64_t BandEnd(const Plan& plan, ElementRange chunk) const override {
    constexpr int64_t kTolerableWaste = 4;
    constexpr int64_t kCacheLineBytes = 64;
    const StridedCopy& copy = plan.outline();
    const int64_t band_elements = BandBytesOf(plan) / WidestOf(plan);
    if (band_elements < 2 * chunk.size() || copy.axes.size() < 2) return chunk.end;
    const int64_t band = WholeRowsWithin(band_elements, copy);
    // Neighbours in the source are a row apart in the result.
    const int64_t row = copy.ElementCount() / copy.axes.front().count;
    const int64_t rows = (chunk.size() + row - 1) / row;
    const bool is_wasteful =
        is_mapped_ && blob_->IsWarm()
            ? band / row >= kTolerableWaste * rows && std::abs(copy.axes.front().byte_stride) <=
                                                          kCacheLineBytes / kTolerableWaste / rows
            : FetchCost(copy, chunk) > kTolerableWaste * chunk.size() * copy.element_bytes;
    if (!is_wasteful) return chunk.end;
    const int64_t begin = chunk.begin / band * band;
    return std::max(chunk.end, begin + std::min(band, copy.ElementCount() - begin));
  }

  absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                   std::span<std::byte> out, const std::stop_token& stop) const override {
    if (range.size() == 0) return absl::OkStatus();
    TS_RETURN_IF_ERROR(Copy(plan, backend, range, out, stop));
    if (checksum_ == nullptr) return absl::OkStatus();
    return checksum_->NoteRead(*blob_, range.size() * ByteWidth(layout().spec.type()), stop);
  }

 private:
  absl::Status Copy(const Plan& plan, const Backend& backend, ElementRange range,
                    std::span<std::byte> out, const std::stop_token& stop) const {
    if (const StridedCopy* copy = plan.copy()) {
      if (!is_mapped_ || LooksCold(*copy, range, mapped_))
        return FetchAndCopy(*copy, backend, range, out, stop);
      return CopyBoxes(*copy, range, out, [&](const StridedCopy& box, std::span<std::byte> part) {
        return backend.Apply(Transfer::Of(box), mapped_, part);
      });
    }
    return plan.ForEachTransfer(
        range, out, [&](const Transfer& transfer, std::span<std::byte> part) {
          const ElementRange all{0, transfer.copy.ElementCount()};
          if (transfer.constant != nullptr ||
              (is_mapped_ && !LooksCold(transfer.copy, all, mapped_)))
            return backend.Apply(transfer, mapped_, part);
          return TransferByCopies(
              transfer, part, [&](const StridedCopy& box, std::span<std::byte> box_out) {
                return FetchAndCopy(box, backend, {0, box.ElementCount()}, box_out, stop);
              });
        });
  }

  // Returns 0 unless the result's order is not the source's.
  int64_t BandBytesOf(const Plan& plan) const {
    const auto is_finer = [](const CopyAxis& a, const CopyAxis& b) {
      return std::abs(a.byte_stride) < std::abs(b.byte_stride);
    };
    const auto& axes = plan.outline().axes;
    const bool is_turned = !std::is_sorted(axes.rbegin(), axes.rend(), is_finer);
    return is_turned || layout().axis_order == AxisOrder::kColumnMajor ? band_bytes_ : 0;
  }

  absl::Status FetchAndCopy(const StridedCopy& copy, const Backend& backend, ElementRange range,
                            std::span<std::byte> out, const std::stop_token& stop) const {
    blob_->NoteWait();
    return is_mapped_ ? PrefetchAndCopy(copy, backend, range, out, stop)
                      : ReadAndCopy(copy, backend, range, out, stop);
  }

  absl::Status PrefetchAndCopy(const StridedCopy& copy, const Backend& backend, ElementRange range,
                               std::span<std::byte> out, const std::stop_token& stop) const {
    const auto prefetch = [this](const Footprint& spans) {
      for (int64_t i = 0; i < spans.span_count(); ++i)
        blob_->Prefetch(offset_ + spans.SpanOffset(i), spans.span_bytes());
    };
    const auto copy_piece = [&](const StridedCopy& piece, const Footprint& spans,
                                std::span<std::byte> piece_out) {
      if (stop.stop_requested()) return absl::CancelledError();
      prefetch(spans);
      return backend.Apply(Transfer::Of(piece), mapped_, piece_out);
    };
    TS_RETURN_IF_ERROR(CopyInPieces(copy, range, backend, kMaxPrefetchBytes, copy_piece, out));

    // A stream will ask for the following ranges next, and the disk can work on those meanwhile.
    constexpr int64_t kRangesAhead = 8;
    const ElementRange ahead{range.end, range.end + std::min(copy.ElementCount() - range.end,
                                                             kRangesAhead * range.size())};
    if (FetchCost(copy, ahead) <= kMaxPrefetchBytes) {
      copy.ForEachBox(ahead, [&](const StridedCopy& box) { prefetch(SpansOf(box)); });
    }
    return absl::OkStatus();
  }

  absl::Status ReadAndCopy(const StridedCopy& copy, const Backend& backend, ElementRange range,
                           std::span<std::byte> out, const std::stop_token& stop) const {
    Buffer scratch;
    const auto read_piece = [&](const StridedCopy&, const Footprint& spans,
                                std::span<std::byte> piece_out) -> absl::Status {
      const bool verbatim = IsVerbatim(spans.packed_copy());
      const int64_t bytes = spans.span_count() * spans.span_bytes();
      if (!verbatim && std::ssize(scratch.bytes()) < bytes) {
        scratch = {};
        TS_ASSIGN_OR_RETURN(scratch, Buffer::Allocate(bytes));
      }
      const std::span<std::byte> packed = verbatim ? piece_out : scratch.bytes().first(bytes);
      for (int64_t i = 0; i < spans.span_count(); ++i) {
        if (stop.stop_requested()) return absl::CancelledError();
        TS_RETURN_IF_ERROR(blob_->ReadAt(offset_ + spans.SpanOffset(i),
                                         packed.subspan(i * spans.span_bytes(), spans.span_bytes()),
                                         stop));
      }
      return verbatim ? absl::OkStatus()
                      : backend.Apply(Transfer::Of(spans.packed_copy()), packed, piece_out);
    };
    return CopyInPieces(copy, range, backend, kMaxReadScratchBytes, read_piece, out);
  }

  const BlobPointer blob_;
  const absl::Time wanted_at_;
  const std::shared_ptr<const MemberChecksum> checksum_;
  const int64_t offset_;
  const int64_t extent_bytes_;
  const bool is_deflated_;
  const bool is_mapped_;
  const std::span<const std::byte> mapped_;
  const int64_t band_bytes_;
};

}  // namespace

absl::StatusOr<SourcePointer> MakeBlobSource(Holding holding, int64_t band_bytes) {
  TS_ASSIGN_OR_RETURN(const std::span<const std::byte> mapped, holding.blob->Map());
  return std::make_shared<const BlobSource>(std::move(holding), mapped, band_bytes);
}

}  // namespace tensorslice::server
