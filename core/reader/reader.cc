#include "reader/reader.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <utility>

#include "budget/stop_scope.h"
#include "cell_loader.h"
#include "member_batches.h"
#include "summary_reader.h"
#include "tensorslice/error.h"

namespace tensorslice {
namespace {

absl::Status FillPiece(const Transfer& piece, const Source& source, std::span<std::byte> out,
                       const Backend& backend) {
  const std::string_view fill = source.tensor().chunking->fill;
  const Element value =
      piece.Convert(std::as_bytes(std::span(fill.substr(0, piece.copy.element_bytes))));
  return backend.Apply(piece.FilledWith(value), {}, out);
}

// Scattered points are a piece each, which is not worth a kernel.
absl::Status CopyPiece(const Transfer& piece, CellBytes cell, std::span<std::byte> out,
                       const Backend& backend) {
  if (piece.copy.axes.empty() && piece.types.empty() && piece.copy.swap_bytes == 1) {
    std::memcpy(out.data(), &cell.bytes[piece.copy.byte_offset - cell.offset], out.size());
    return absl::OkStatus();
  }
  if (cell.offset == 0) return backend.Apply(piece, cell.bytes, out);
  Transfer moved = piece;
  moved.copy.byte_offset -= cell.offset;
  return backend.Apply(moved, cell.bytes, out);
}

// Whether the piece copies one run of its cell to all of `out`, byte for byte.
bool IsVerbatim(const Transfer& piece, std::span<const std::byte> out) {
  const StridedCopy& copy = piece.copy;
  return piece.types.empty() && copy.swap_bytes == 1 && copy.axes.size() == 1 &&
         copy.axes.front().list == nullptr && copy.axes.front().byte_stride == copy.element_bytes &&
         copy.ElementCount() * copy.element_bytes == std::ssize(out);
}

// Whether the piece is all that is wanted of a block on a disk.
bool IsReadAsItLies(const Transfer& piece, std::span<const std::byte> out,
                    const SuppliedCell& block) {
  const Source& source = *block.cell.source;
  return source.chunked() == nullptr && source.mapped().empty() && !source.is_far() &&
         !source.tensor().IsNegated() && block.ranges.size() == 1 &&
         block.ranges.front().range.size() == std::ssize(out) && IsVerbatim(piece, out);
}

bool IsWholeChunk(const Transfer& piece, std::span<const std::byte> out, const Source& source) {
  return source.chunked() != nullptr && std::ssize(out) == source.chunked()->chunking().bytes &&
         IsVerbatim(piece, out);
}

// Whether the copy reads at most two pages. Finding out whether those are in memory would touch
// them both, and then take longer than the copy.
bool IsShortRun(const StridedCopy& copy) {
  return copy.axes.size() == 1 && copy.axes.front().list == nullptr &&
         copy.axes.front().count * std::abs(copy.axes.front().byte_stride) <= kPageBytes;
}

class Reader {
 public:
  explicit Reader(const ReadContext& context) : context_(context) {}

  const Source* culprit() const { return culprit_; }

  absl::Status Read(std::span<const ReadPart> parts) {
    absl::Status status = ReadAtOnce(parts);
    if (status.ok() || !std::exchange(is_worth_halving_, false)) return status;
    return ReadInHalves(parts, status);
  }

 private:
  // Blocks and chunks have a schedule each, since only chunks are worth several workers.
  struct Schedules {
    explicit Schedules(Ticket& ticket) : loan(ticket, Schedule::kUsualBytes) {}

    Loan loan;
    int64_t bytes = 0;
    Schedule blocks;
    Schedule chunks;
    Schedule joins;
  };

  absl::Status ReadAtOnce(std::span<const ReadPart> parts) {
    std::optional<Schedules> schedules;
    for (const ReadPart& part : parts) {
      const Source& source = *part.source;
      culprit_ = &source;
      TS_RETURN_IF_ERROR(StopScope::CheckWanted());
      if (part.plan->summary_input() != nullptr) {
        TS_RETURN_IF_ERROR(ReadSummary(part, context_));
        continue;
      }
      TS_RETURN_IF_ERROR(part.plan->ForEachTransfer(
          part.range, part.out, [&](const Transfer& transfer, std::span<std::byte> out) {
            return RunOrSchedule(source, transfer, out, schedules);
          }));
      source.NoteRead(part.range.size());
    }
    culprit_ = nullptr;
    if (!schedules) return absl::OkStatus();
    TS_RETURN_IF_ERROR(ExecuteAll(*schedules, context_.share * ShareOfTheirCall(parts)));
    // A stream will ask for what follows, and the disk can work on that meanwhile.
    if (const ReadPart& last = parts.back(); schedules->blocks.cell_count() > 0)
      last.source->PrefetchAfter(*last.plan, last.range);
    return absl::OkStatus();
  }

  // Runs a transfer that needs no cell loaded, and adds any other to `schedules`.
  absl::Status RunOrSchedule(const Source& source, const Transfer& transfer,
                             std::span<std::byte> out, std::optional<Schedules>& schedules) {
    if (transfer.constant != nullptr || source.IsAtHand(transfer.copy))
      return context_.backend.Apply(transfer, source.mapped(), out);
    if (!schedules) schedules.emplace(context_.ticket);
    // Reading in halves decodes chunks again, which beats failing only if the call could never fit.
    const auto reserve = [&](int64_t bytes) {
      TS_RETURN_IF_ERROR(StopScope::CheckWanted());
      absl::Status status = schedules->loan.GrowTo(schedules->bytes += bytes);
      is_worth_halving_ = !status.ok() && (source.identity().empty() ||
                                           DetailsOf(status).reason == ErrorReason::kLimitExceeded);
      return status;
    };
    return (source.join() != nullptr      ? schedules->joins
            : source.chunked() != nullptr ? schedules->chunks
                                          : schedules->blocks)
        .Add(source, transfer, out, reserve);
  }

  // The schedules have that `share` of what their call reads.
  absl::Status ExecuteAll(Schedules& schedules, double share) {
    for (Schedule* schedule : {&schedules.blocks, &schedules.chunks, &schedules.joins})
      schedule->Sort();
    TS_RETURN_IF_ERROR(Execute(schedules.blocks, !IsScan(schedules.blocks, share)));
    TS_RETURN_IF_ERROR(Execute(schedules.chunks, !IsScan(schedules.chunks, share)));
    for (MemberBatches batches(schedules.joins, context_); batches.has_more();) {
      const absl::Status status = ReadNextMembers(batches, share);
      culprit_ = batches.culprit();
      TS_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

  absl::Status ReadNextMembers(MemberBatches& batches, double share) {
    TS_RETURN_IF_ERROR(batches.OpenNext());
    std::optional<Schedules> schedules;
    absl::Status status = batches.ForEachTransfer(
        [&](const Source& member, const Transfer& transfer, std::span<std::byte> out) {
          member.NoteRead(transfer.copy.ElementCount());
          if (!member.mapped().empty() && IsShortRun(transfer.copy))
            return context_.backend.Apply(transfer, member.mapped(), out);
          return RunOrSchedule(member, transfer, out, schedules);
        });
    if (status.ok() && schedules) status = ExecuteAll(*schedules, share * batches.share());
    return status.ok() ? batches.Confirm() : batches.Blame(culprit_, status);
  }

  absl::Status ReadInHalves(std::span<const ReadPart> parts, const absl::Status& refusal) {
    if (parts.size() > 1) {
      TS_RETURN_IF_ERROR(Read(parts.first(parts.size() / 2)));
      return Read(parts.subspan(parts.size() / 2));
    }
    const auto& [source, plan, range, out] = parts.front();
    if (range.size() < 2) return refusal;
    const int64_t middle = range.begin + range.size() / 2;
    const size_t bytes = out.size() / range.size() * (range.size() / 2);
    const std::array<ReadPart, 2> halves = {
        ReadPart{source, plan, {range.begin, middle}, out.first(bytes)},
        ReadPart{source, plan, {middle, range.end}, out.subspan(bytes)}};
    return ReadInHalves(halves, refusal);
  }

  // A stream comes here a band at a time, and needs about as many chunks for each.
  static double ShareOfTheirCall(std::span<const ReadPart> parts) {
    double wanted = 0;
    double whole = 0;
    for (const ReadPart& part : parts) {
      if (part.source->chunked() == nullptr && part.source->join() == nullptr &&
          !part.source->is_far())
        continue;
      wanted += static_cast<double>(part.range.size());
      whole += static_cast<double>(part.plan->result().scalar_count());
    }
    return whole > 0 ? wanted / whole : 1;
  }

  static bool IsScan(const Schedule& schedule, double share) {
    const Caches* caches = nullptr;
    double bytes = 0;
    for (int64_t i = 0; i < schedule.cell_count(); ++i) {
      const Source& source = *schedule.CellAt(i).source;
      if (const ChunkedArray* array = source.chunked()) {
        caches = &array->caches();
        bytes += static_cast<double>(array->chunking().bytes);
      } else if (source.caches_of_ranges() != nullptr) {
        caches = source.caches_of_ranges();
        for (const ByteRange span : schedule.SpansOf(i)) bytes += static_cast<double>(span.size());
      }
    }
    return caches == nullptr || caches->IsScan(static_cast<int64_t>(std::min(bytes / share, 1e18)));
  }

  // The workers stop after each turn, so that others who want their threads get them.
  absl::Status Execute(const Schedule& schedule, bool keeps) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::milliseconds kTurn(40);
    if (schedule.cell_count() == 0) return absl::OkStatus();
    const ReadLimits limits{context_.ticket.limits().memory_bytes, context_.workers.size()};
    int64_t count = schedule.cell_count();
    for (const Source* source : schedule.sources())
      count = std::min<int64_t>(count, CellLoader::MostAtOnce(*source, limits));
    std::deque<CellLoader> loaders;
    for (int i = 0; i < count; ++i) loaders.emplace_back(schedule, context_.backend, keeps);
    FetchWindow window(schedule, context_.ticket, context_.waiters);
    if (schedule.sources().size() == 1) culprit_ = schedule.sources().front();
    for (std::atomic<int64_t> next = 0; next < schedule.cell_count();) {
      TS_RETURN_IF_ERROR(StopScope::CheckWanted());
      const absl::StatusOr<int64_t> advanced = window.Advance(next);
      if (!advanced.ok() && window.awaited() != nullptr) culprit_ = window.awaited();
      TS_ASSIGN_OR_RETURN(const int64_t ready, advanced);
      const Clock::time_point end = Clock::now() + kTurn;
      const auto take_cells = [&](int worker) {
        for (int64_t position = 0; (position = next++) < ready;) {
          if (absl::Status status =
                  DoCell(schedule, position, window.At(position), loaders[worker]);
              !status.ok()) {
            culprit_ = window.At(position).cell.source;
            next = ready;
            return status;
          }
          if (Clock::now() >= end) break;
        }
        return absl::OkStatus();
      };
      TS_RETURN_IF_ERROR(
          context_.workers.Share(static_cast<int>(std::min(count, ready - next)), take_cells));
      next = std::min(next.load(), ready);
    }
    culprit_ = nullptr;
    return absl::OkStatus();
  }

  absl::Status DoCell(const Schedule& schedule, int64_t position, const SuppliedCell& supplied,
                      CellLoader& loader) const {
    std::optional<CellBytes> cell;
    return schedule.ForEachPiece(
        position, [&](const Transfer& piece, std::span<std::byte> out) -> absl::Status {
          TS_RETURN_IF_ERROR(StopScope::CheckWanted());
          if (!cell && IsReadAsItLies(piece, out, supplied))
            return supplied.cell.source->file()->ReadAt(supplied.ranges.front().range.begin, out);
          if (!cell) {
            const bool is_whole = IsWholeChunk(piece, out, *supplied.cell.source);
            TS_ASSIGN_OR_RETURN(
                cell, loader.Load(position, supplied, out.first(is_whole ? out.size() : 0)));
            if (cell->bytes.data() == out.data()) return absl::OkStatus();
          }
          if (!cell->bytes.empty()) return CopyPiece(piece, *cell, out, context_.backend);
          return FillPiece(piece, *supplied.cell.source, out, context_.backend);
        });
  }

  const ReadContext& context_;
  std::atomic<const Source*> culprit_ = nullptr;
  bool is_worth_halving_ = false;  // Whether the last error was a want of memory for a schedule.
};

}  // namespace

ReadOutcome Read(std::span<const ReadPart> parts, const ReadContext& context) {
  Reader reader(context);
  absl::Status status = reader.Read(parts);
  return {std::move(status), reader.culprit()};
}

}  // namespace tensorslice
