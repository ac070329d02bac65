// Reads flat tensors across a network. Transfers are cut into pieces whose spans fit a request, and
// gathered into rounds. All spans of a round are asked for at once, while the last is unpacked.
#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "make_chunked_source.h"
#include "member_checksum.h"
#include "server/chunked_source.h"
#include "server/remote_blob.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/pieces.h"

namespace tensorslice::server {
namespace {

// Joining may fetch a gap beside each span.
int64_t MemoryOf(const Footprint& spans) {
  return CheckedMultiply(spans.span_count(), spans.span_bytes() + kMaxJoinedGapBytes)
      .value_or(INT64_MAX);
}

// Returns the transfer with `count` positions of one axis from `first` on, and its output.
std::pair<Transfer, std::span<std::byte>> Narrowed(Transfer transfer, std::span<std::byte> out,
                                                   size_t axis, int64_t first, int64_t count) {
  transfer.copy.byte_offset += transfer.copy.axes[axis].Narrow(first, count);
  out = out.subspan(first * transfer.out_strides[axis], transfer.OutBytes());
  return {std::move(transfer), out};
}

class Gatherer {
 public:
  // This covers two rounds of one piece each, and the scratch.
  static constexpr int64_t kLeastMemoryBytes = 3 * kMaxJoinedBytes;

  Gatherer(const Backend& backend, Admission& admission)
      : backend_(backend),
        ticket_(admission.Issue()),
        max_round_bytes_(std::min<int64_t>(admission.limits().memory_bytes / 16, 64 << 20)) {}

  // `transfer` reads from `offset` of the blob on.
  absl::Status Add(const RemoteBlob& blob, int64_t offset, const Transfer& transfer,
                   std::span<std::byte> out) {
    const Footprint spans = SpansOf(transfer.copy);
    if (MemoryOf(spans) > kMaxJoinedBytes) return AddHalves(blob, offset, transfer, out);
    if (!MakeRoom(MemoryOf(spans))) TS_RETURN_IF_ERROR(NextRound());
    gathering_.bytes += MemoryOf(spans);
    const StridedCopy& packed = spans.packed_copy();
    Piece& piece = gathering_.pieces.emplace_back(transfer, out, spans.span_count());
    piece.transfer.copy.byte_offset = packed.byte_offset;
    piece.transfer.copy.axes.clear();
    piece.transfer.out_strides.clear();
    for (size_t i = 0; i < packed.axes.size(); ++i)
      piece.transfer.AppendAxis(packed.axes[i], transfer.out_strides[i]);
    for (int64_t i = 0; i < spans.span_count(); ++i) {
      const int64_t begin = offset + spans.SpanOffset(i);
      gathering_.spans.push_back({&blob, {begin, begin + spans.span_bytes()}});
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    TS_RETURN_IF_ERROR(NextRound());
    return NextRound();
  }

 private:
  struct Piece {
    Transfer transfer;  // It reads its spans, laid back to back.
    std::span<std::byte> out;
    int64_t span_count;
  };

  struct Round {
    std::vector<Piece> pieces;
    std::vector<WantedRange> spans;
    int64_t bytes = 0;
  };

  absl::Status AddHalves(const RemoteBlob& blob, int64_t offset, const Transfer& transfer,
                         std::span<std::byte> out) {
    const auto& axes = transfer.copy.axes;
    const auto pitch = [](const CopyAxis& axis) { return axis.count > 1 ? PitchOf(axis) : -1; };
    const size_t widest = std::ranges::max_element(axes, {}, pitch) - axes.begin();
    const int64_t count = axes[widest].count;
    for (const auto& [first, kept] :
         {std::pair<int64_t, int64_t>(0, count / 2), {count / 2, count - count / 2}}) {
      const auto [half, half_out] = Narrowed(transfer, out, widest, first, kept);
      TS_RETURN_IF_ERROR(Add(blob, offset, half, half_out));
    }
    return absl::OkStatus();
  }

  // Rounds grow for as long as the server has memory to spare.
  bool MakeRoom(int64_t bytes) {
    if (gathering_.bytes + bytes > round_bytes_ && round_bytes_ < max_round_bytes_ &&
        ticket_->Reserve({.memory_bytes = 2 * kMaxJoinedBytes}).ok())
      round_bytes_ += kMaxJoinedBytes;
    return gathering_.bytes + bytes <= round_bytes_;
  }

  absl::Status NextRound() {
    StartFetches(gathering_.spans);
    Round oldest = std::exchange(under_way_, std::exchange(gathering_, {}));
    std::span<WantedRange> spans = oldest.spans;
    for (const Piece& piece : oldest.pieces) {
      TS_RETURN_IF_ERROR(Unpack(piece, spans.first(piece.span_count)));
      spans = spans.subspan(piece.span_count);
    }
    return absl::OkStatus();
  }

  absl::Status Unpack(const Piece& piece, std::span<WantedRange> spans) {
    scratch_.clear();
    for (WantedRange& span : spans) {
      TS_ASSIGN_OR_RETURN(const BlobPointer fetched, std::exchange(span.fetch, nullptr)->Await());
      const std::span<const std::byte> bytes = fetched->AsRemote()->Held(span.range);
      if (spans.size() == 1) return backend_.Apply(piece.transfer, bytes, piece.out);
      scratch_.reserve(spans.size() * bytes.size());
      scratch_.insert(scratch_.end(), bytes.begin(), bytes.end());
    }
    return backend_.Apply(piece.transfer, scratch_, piece.out);
  }

  const Backend& backend_;
  const std::shared_ptr<Ticket> ticket_;
  const int64_t max_round_bytes_;
  int64_t round_bytes_ = kMaxJoinedBytes;
  Round gathering_;
  Round under_way_;
  std::vector<std::byte> scratch_;
};

class RemoteSource final : public ChunkedSource {
 public:
  RemoteSource(Holding holding, SourceResources& resources)
      : ChunkedSource(holding.tensor.layout, std::move(holding.version),
                      holding.tensor.packing ? holding.tensor.packing->byte_strides
                                             : std::span<const int64_t>()),
        blob_(std::move(holding.blob)),
        wanted_at_(holding.wanted_at),
        checksum_(std::move(holding.checksum)),
        offset_(holding.tensor.byte_offset),
        admission_(*resources.admission) {}

  absl::Status Verify() const override { return blob_->ConfirmSince(wanted_at_); }
  bool RunsWithOthers() const override { return true; }
  bool has_weak_version() const override { return false; }
  std::optional<Demand> BriefDemandOf(const Plan& /*plan*/) const override { return std::nullopt; }

  Demand DemandOf(const Plan& /*plan*/) const override {
    return {Work::kFetch, Gatherer::kLeastMemoryBytes};
  }

  // Any part of a transposition lies all over the file, unless its rows there are long.
  std::vector<int64_t> SeamsOf(const Plan& plan, int64_t spacing) const override {
    const StridedCopy& copy = plan.outline();
    const int64_t count = plan.result().element_count();
    const auto is_finer = [](const CopyAxis& a, const CopyAxis& b) {
      return std::abs(a.byte_stride) < std::abs(b.byte_stride);
    };
    if (spacing < copy.ElementCount() &&
        !std::is_sorted(copy.axes.rbegin(), copy.axes.rend(), is_finer)) {
      int64_t fetched = 0;
      copy.ForEachBox({0, spacing}, [&](const StridedCopy& box) {
        fetched = CheckedAdd(fetched, MemoryOf(SpansOf(box))).value_or(INT64_MAX);
      });
      if (fetched / 2 > spacing * copy.element_bytes) return {};
    }
    std::vector<int64_t> seams;
    for (int64_t at = 0; count - at > spacing;) seams.push_back(at += spacing);
    return seams;
  }

  absl::Status RunAll(std::span<const Part> parts, const Backend& backend,
                      const Workers& /*workers*/, const std::stop_token& stop) const override {
    Gatherer gatherer(backend, admission_);
    for (const Part& part : parts) {
      const auto& source = static_cast<const RemoteSource&>(*part.source);
      const auto add = [&](const Transfer& transfer, std::span<std::byte> out) {
        if (stop.stop_requested()) return absl::CancelledError();
        if (transfer.constant != nullptr) return backend.Apply(transfer, {}, out);
        return gatherer.Add(*source.blob_->AsRemote(), source.offset_, transfer, out);
      };
      TS_RETURN_IF_ERROR(part.plan->ForEachTransfer(part.range, part.out, add));
    }
    TS_RETURN_IF_ERROR(gatherer.Finish());
    for (const Part& part : parts) {
      const auto& source = static_cast<const RemoteSource&>(*part.source);
      if (source.checksum_ == nullptr) continue;
      const int64_t bytes = part.range.size() * ByteWidth(source.layout().spec.type());
      TS_RETURN_IF_ERROR(source.checksum_->NoteRead(*source.blob_, bytes, stop));
    }
    return absl::OkStatus();
  }

 private:
  const BlobPointer blob_;
  const absl::Time wanted_at_;
  const std::shared_ptr<const MemberChecksum> checksum_;
  const int64_t offset_;
  Admission& admission_;
};

}  // namespace

SourcePointer MakeRemoteSource(Holding holding, SourceResources& resources) {
  return std::make_shared<const RemoteSource>(std::move(holding), resources);
}

}  // namespace tensorslice::server
