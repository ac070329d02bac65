// Reads a chunked array. The transfers of all parts are cut by chunk, and sorted by it. Then each
// worker takes the next chunk, decodes it, and does its pieces while it is in that core's cache.
#include "server/chunked_source.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <utility>

#include "chunk_cuts.h"
#include "chunk_reader.h"
#include "make_chunked_source.h"
#include "seams.h"
#include "tensorslice/cast.h"
#include "tensorslice/footprint.h"
#include "tensorslice/internal/checked.h"

namespace tensorslice::server {
namespace {

using Part = ChunkedSource::Part;

// A call's demand covers this much for its cuts. More takes a ticket for as long as it is needed.
constexpr int64_t kUsualCutBytes = 64 << 10;

// The pieces of some parts, by chunk.
class Schedule {
 public:
  explicit Schedule(const ChunkGrid& grid) : grid_(grid) {}

  // Adds the part's transfers, except that those of padding go to `on_fill`.
  absl::Status Add(const Part& part, ReserveBytes reserve, Plan::TransferVisitor on_fill) {
    return part.plan->ForEachTransfer(
        part.range, part.out, [&](const Transfer& transfer, std::span<std::byte> out) {
          if (transfer.constant != nullptr) return on_fill(transfer, out);
          TS_ASSIGN_OR_RETURN(ChunkCuts made, ChunkCuts::Make(grid_, transfer, out, reserve));
          const ChunkCuts& cuts = cuts_.emplace_back(std::move(made));
          constexpr int64_t kBytesOfAUse = 3 * (sizeof(Use) + sizeof(size_t)) +
                                           sizeof(int64_t);  // A vector is copied as it doubles.
          TS_RETURN_IF_ERROR(
              reserve(CheckedMultiply(cuts.chunk_count(), kBytesOfAUse).value_or(INT64_MAX / 2)));
          for (int64_t i = 0; i < cuts.chunk_count(); ++i)
            uses_.push_back({cuts.NumberOf(i), &cuts, i});
          return absl::OkStatus();
        });
  }

  // Call it after the last Add, and before the rest.
  void Sort() {
    std::ranges::sort(uses_, {}, &Use::chunk);
    for (size_t i = 0; i < uses_.size(); ++i) {
      if (i == 0 || uses_[i].chunk != uses_[i - 1].chunk) starts_.push_back(i);
    }
  }

  int64_t chunk_count() const { return std::ssize(starts_); }
  int64_t NumberOf(int64_t position) const { return uses_[starts_[position]].chunk; }

  std::vector<int64_t> Numbers() const {
    std::vector<int64_t> numbers(starts_.size());
    std::ranges::transform(starts_, numbers.begin(), [this](size_t i) { return uses_[i].chunk; });
    return numbers;
  }

  absl::Status ForEachPiece(int64_t position, ChunkCuts::PieceVisitor visit) const {
    for (size_t i = starts_[position]; i < uses_.size() && uses_[i].chunk == NumberOf(position);
         ++i)
      TS_RETURN_IF_ERROR(uses_[i].cuts->ForEachPiece(uses_[i].position, visit));
    return absl::OkStatus();
  }

 private:
  struct Use {
    int64_t chunk;
    const ChunkCuts* cuts;
    int64_t position;
  };

  const ChunkGrid& grid_;
  std::deque<ChunkCuts> cuts_;
  std::vector<Use> uses_;
  std::vector<size_t> starts_;  // It has the first use of each chunk.
};

// Many pieces are taken to need the whole chunk.
decode::ByteRange NeededOf(const Schedule& schedule, int64_t position, int64_t chunk_bytes) {
  constexpr int kMaxPieces = 256;
  int pieces = 0;
  decode::ByteRange needed{INT64_MAX, 0};
  const auto widen = [&](const Transfer& piece, std::span<std::byte> /*out*/) {
    const Footprint all(piece.copy, /*max_gap_bytes=*/INT64_MAX);
    needed = {std::min(needed.begin, all.SpanOffset(0)),
              std::max(needed.end, all.SpanOffset(0) + all.span_bytes())};
    return ++pieces <= kMaxPieces ? absl::OkStatus() : absl::AbortedError("");
  };
  return schedule.ForEachPiece(position, widen).ok() ? needed : decode::ByteRange{0, chunk_bytes};
}

absl::Status FillPiece(const Transfer& piece, Element value, std::span<std::byte> out,
                       const Backend& backend) {
  for (size_t i = 1; i < piece.types.size(); ++i) {
    const Element before = value;
    Cast(piece.types[i - 1], piece.types[i], std::span(before).first(ByteWidth(piece.types[i - 1])),
         value.data());
  }
  Transfer fill{.copy = {piece.OutElementBytes()}, .constant = value.data()};
  for (size_t i = 0; i < piece.out_strides.size(); ++i)
    fill.AppendAxis({piece.copy.axes[i].count}, piece.out_strides[i]);
  return backend.Apply(fill, {}, out);
}

// Scattered points are a piece each, which is not worth a kernel.
absl::Status CopyPiece(const Transfer& piece, std::span<const std::byte> chunk,
                       std::span<std::byte> out, const Backend& backend) {
  if (!piece.copy.axes.empty() || !piece.types.empty() || piece.copy.swap_bytes > 1)
    return backend.Apply(piece, chunk, out);
  std::memcpy(out.data(), &chunk[piece.copy.byte_offset], out.size());
  return absl::OkStatus();
}

ChunkedArray ArrayOf(const Holding& holding, ChunkGrid grid, SourceResources& resources) {
  const std::optional<uint64_t> dataset = grid.chunking().hdf5_dataset;
  const std::string& fingerprint = holding.blob->description().fingerprint;
  if (!dataset) {
    return {std::move(grid), holding.chunk_files, nullptr,
            fingerprint + holding.chunk_files->location() + '\0', resources};
  }
  return {std::move(grid), nullptr, holding.blob,
          absl::StrFormat("%s dataset %d ", fingerprint, *dataset), resources};
}

class ArraySource final : public ChunkedSource {
 public:
  ArraySource(Holding holding, ChunkGrid grid, SourceResources& resources)
      : ChunkedSource(std::move(holding.tensor.layout), std::move(holding.version),
                      grid.address_strides()),
        array_(ArrayOf(holding, std::move(grid), resources)),
        wanted_at_(holding.wanted_at),
        worker_bytes_(ChunkReader::MemoryBytes(array_.grid.chunking())),
        max_workers_(std::clamp<int64_t>(
            resources.admission->limits().memory_bytes / 4 / worker_bytes_, 1, resources.threads)) {
  }

  bool has_weak_version() const override { return array_.can_change(); }

  const void* open_file() const override {
    return array_.files != nullptr ? array_.files->open_file() : array_.container->open_file();
  }

  absl::Status Verify() const override {
    return array_.files != nullptr ? array_.files->ConfirmSince(wanted_at_)
                                   : array_.container->ConfirmSince(wanted_at_);
  }

  // Its thread also waits for the other workers, so it must not be one of theirs.
  Demand DemandOf(const Plan& /*plan*/) const override {
    return {array_.is_far() ? Work::kFetch : Work::kRead,
            kUsualCutBytes + max_workers_ * worker_bytes_ +
                (ChunkSupply::IsNeededFor(array_) ? ChunkSupply::LeastMemoryBytes(array_) : 0)};
  }

  std::vector<int64_t> SeamsOf(const Plan& plan, int64_t spacing) const override {
    return FindSeams(array_.grid, *plan.view(), spacing);
  }

  std::optional<Demand> BriefDemandOf(const Plan& plan) const override {
    return IsCached(plan) ? std::optional<Demand>({Work::kBrief, kUsualCutBytes + worker_bytes_})
                          : std::nullopt;
  }

  absl::Status RunAll(std::span<const Part> parts, const Backend& backend, const Workers& workers,
                      const std::stop_token& stop) const override {
    const std::shared_ptr<Ticket> ticket = array_.resources.admission->Issue();
    int64_t credit = kUsualCutBytes;
    const auto reserve = [&](int64_t bytes) {
      if (stop.stop_requested()) return absl::CancelledError();
      credit -= bytes;
      return credit >= 0 ? absl::OkStatus()
                         : ticket->Reserve({.memory_bytes = kUsualCutBytes -
                                                            std::exchange(credit, kUsualCutBytes)});
    };
    const auto fill = [&](const Transfer& transfer, std::span<std::byte> out) {
      return backend.Apply(transfer, {}, out);
    };
    Schedule schedule(array_.grid);
    for (const Part& part : parts) TS_RETURN_IF_ERROR(schedule.Add(part, reserve, fill));
    schedule.Sort();
    return Execute(schedule, IsScan(schedule, parts), backend, workers, stop);
  }

 private:
  // Files that have been rewritten show only in Run, so the cost of that is bounded here.
  bool IsCached(const Plan& plan) const {
    constexpr int64_t kMaxBytesAtStake = 32 << 20;
    int64_t cut_bytes = 0;
    const auto reserve = [&](int64_t bytes) {
      return (cut_bytes += bytes) <= kUsualCutBytes / 4 ? absl::OkStatus() : absl::AbortedError("");
    };
    auto out = Buffer::Allocate(plan.result().byte_count());  // It is cut, and never touched.
    if (!out.ok()) return false;
    const Part whole{&plan, {0, plan.result().element_count()}, out->bytes()};
    Schedule schedule(array_.grid);
    if (!(array_.files != nullptr ? array_.files->is_local() : array_.container->IsWarm()) ||
        !schedule
             .Add(whole, reserve,
                  [](const Transfer&, std::span<std::byte>) { return absl::OkStatus(); })
             .ok())
      return false;
    schedule.Sort();
    if (schedule.chunk_count() > kMaxBytesAtStake / array_.grid.chunking().bytes) return false;
    for (int64_t i = 0; i < schedule.chunk_count(); ++i) {
      if (array_.FindDecoded(schedule.NumberOf(i)) == nullptr) return false;
    }
    return true;
  }

  // A stream comes here a band at a time, and needs about as many chunks for each.
  bool IsScan(const Schedule& schedule, std::span<const Part> parts) const {
    double wanted = 0;
    double whole = 0;
    for (const Part& part : parts) {
      wanted += static_cast<double>(part.range.size());
      whole += static_cast<double>(part.plan->result().element_count());
    }
    const double bytes = static_cast<double>(schedule.chunk_count()) *
                         static_cast<double>(array_.grid.chunking().bytes) * whole /
                         std::max(wanted, 1.0);
    return array_.resources.IsScan(static_cast<int64_t>(std::min(bytes, 1e18)));
  }

  // The workers stop after each turn, so that others who want their threads get them.
  absl::Status Execute(const Schedule& schedule, bool is_scan, const Backend& backend,
                       const Workers& workers, const std::stop_token& stop) const {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::milliseconds kTurn(40);
    std::optional<ChunkSupply> supply;
    if (ChunkSupply::IsNeededFor(array_)) supply.emplace(array_, schedule.Numbers());
    // Without a supply, whoever decodes would wait for the network.
    const int64_t count =
        array_.is_far() && !supply ? 1 : std::min(max_workers_, schedule.chunk_count());
    const bool keeps = !is_scan && array_.IsWorthCaching();
    std::deque<ChunkReader> readers;
    for (int i = 0; i < count; ++i) readers.emplace_back(array_, backend, keeps, stop);
    for (std::atomic<int64_t> next = 0; next < schedule.chunk_count();) {
      if (stop.stop_requested()) return absl::CancelledError();
      TS_ASSIGN_OR_RETURN(const int64_t ready,
                          supply ? supply->Advance(next) : schedule.chunk_count());
      const Clock::time_point end = Clock::now() + kTurn;
      TS_RETURN_IF_ERROR(
          workers.Share(static_cast<int>(std::min(count, ready - next)), [&](int worker) {
            absl::Status status;
            do {
              const int64_t position = next++;
              if (position >= ready) break;
              status = DoChunk(schedule, position, supply ? &supply->At(position) : nullptr,
                               readers[worker], backend, stop);
              if (!status.ok()) next = ready;
            } while (status.ok() && Clock::now() < end);
            return status;
          }));
      next = std::min(next.load(), ready);
    }
    return absl::OkStatus();
  }

  absl::Status DoChunk(const Schedule& schedule, int64_t position, const SuppliedChunk* supplied,
                       ChunkReader& reader, const Backend& backend,
                       const std::stop_token& stop) const {
    TS_ASSIGN_OR_RETURN(const std::span<const std::byte> chunk,
                        reader.Read(schedule.NumberOf(position), supplied, [&] {
                          return NeededOf(schedule, position, array_.grid.chunking().bytes);
                        }));
    return schedule.ForEachPiece(position, [&](const Transfer& piece, std::span<std::byte> out) {
      if (stop.stop_requested()) return absl::CancelledError();
      return chunk.empty() ? FillPiece(piece, array_.grid.chunking().fill, out, backend)
                           : CopyPiece(piece, chunk, out, backend);
    });
  }

  const ChunkedArray array_;
  const absl::Time wanted_at_;
  const int64_t worker_bytes_;
  const int64_t max_workers_;
};

}  // namespace

absl::StatusOr<SourcePointer> MakeChunkedSource(Holding holding, SourceResources& resources) {
  auto grid = ChunkGrid::Make(holding.tensor.layout.spec.shape(), holding.tensor.chunking);
  if (!grid.ok()) return WithContext(grid.status(), Quote(holding.blob->description().path));
  return std::make_shared<const ArraySource>(std::move(holding), *std::move(grid), resources);
}

}  // namespace tensorslice::server
