#include "member_batches.h"

#include <algorithm>
#include <deque>
#include <tuple>
#include <utility>

#include "budget/stop_scope.h"
#include "tensorslice/error.h"

namespace tensorslice {
namespace {

constexpr int64_t kBytesOfAMember = 4096;  // Its source, and its part of a schedule.
constexpr size_t kFreeMembers = 8;         // Any read may have so many open, with their files.
constexpr size_t kMaxMembersAtOnce = 1024;

// The addresses of the elements of an array, as a view of other memory.
struct Addresses {
  const Shape& shape;
  PerAxis<int64_t> strides;
  int64_t origin = 0;
};

// Returns what each step of the row-major numbers adds to the address, if that is always the same.
std::optional<int64_t> EvenStepOf(const Addresses& addresses) {
  std::optional<int64_t> step;
  int64_t pitch = 1;
  for (size_t axis = addresses.shape.size(); axis-- > 0; pitch *= addresses.shape[axis]) {
    if (addresses.shape[axis] == 1) continue;
    if (!step) step = addresses.strides[axis];
    if (addresses.strides[axis] % pitch != 0 || addresses.strides[axis] / pitch != *step)
      return std::nullopt;
  }
  return step.value_or(1);
}

// Visits transfers that read by `addresses` what `transfer` reads by row-major numbers.
absl::Status Readdress(Transfer transfer, std::span<std::byte> out, const Addresses& addresses,
                       Ticket& ticket, Plan::TransferVisitor visit) {
  if (const std::optional<int64_t> step = EvenStepOf(addresses)) {
    transfer.copy.byte_offset = addresses.origin + transfer.copy.byte_offset * *step;
    for (CopyAxis& axis : transfer.copy.axes) axis.byte_stride *= *step;
    return visit(transfer, out);
  }
  const Shape& shape = addresses.shape;
  TS_ASSIGN_OR_RETURN(const Grid whole, Grid::Make(shape, shape, addresses.strides,
                                                   Shape(shape.size(), 1), addresses.origin));
  Loan loan(ticket, Schedule::kUsualBytes);
  int64_t bytes = 0;
  std::deque<Partition> partitions;
  TS_RETURN_IF_ERROR(Partition::Append(
      whole, transfer, out, [&](int64_t more) { return loan.GrowTo(bytes += more); }, partitions));
  for (const Partition& partition : partitions)
    TS_RETURN_IF_ERROR(partition.ForEachPiece(0, visit));
  return absl::OkStatus();
}

}  // namespace

// The schedule has reserved enough for each cell to cover this list too.
MemberBatches::MemberBatches(const Schedule& schedule, const ReadContext& context)
    : schedule_(schedule),
      context_(context),
      loan_(context.ticket, kFreeMembers * kBytesOfAMember) {
  cells_.reserve(schedule.cell_count());
  for (int64_t position = 0; position < schedule.cell_count(); ++position) {
    const auto [source, cell] = schedule.CellAt(position);
    cells_.push_back({source, source->join()->BoxOf(cell).member, position});
  }
  std::ranges::sort(cells_, {}, [](const JoinCell& cell) {
    return std::tie(cell.join, cell.member, cell.position);
  });
}

absl::Status MemberBatches::OpenNext() {
  members_.clear();
  size_t most = kMaxMembersAtOnce;
  for (begin_ = end_; has_more();) {
    const JoinCell& first = cells_[end_];
    if (first.join->join()->needs().keeps_files_open) most = kFreeMembers;
    if (members_.size() >= most || !loan_.GrowTo((std::ssize(members_) + 1) * kBytesOfAMember).ok())
      break;
    const size_t start = end_;
    while (has_more() && cells_[end_].join == first.join && cells_[end_].member == first.member)
      ++end_;
    OpenMember& open =
        members_.emplace_back(OpenMember{std::span(cells_).subspan(start, end_ - start)});
    if (first.member == Join::kFill) continue;
    if (auto member = first.join->join()->OpenIfBrief(first.member, first.join->wanted_at(), memo_))
      open.member = *std::move(member);
  }
  return ForEachMember([](OpenMember& open) -> absl::Status {
    if (open.member.source != nullptr) return absl::OkStatus();
    const auto [join, number, position] = open.cells.front();
    TS_ASSIGN_OR_RETURN(open.member, join->join()->Open(number, join->wanted_at()));
    return absl::OkStatus();
  });
}

absl::Status MemberBatches::Confirm() {
  return ForEachMember([](const OpenMember& open) { return open.member.source->Confirm(); });
}

absl::Status MemberBatches::ForEachMember(absl::FunctionRef<absl::Status(OpenMember&)> work) {
  const bool is_far = std::ranges::any_of(schedule_.sources(), &Source::is_far);
  const Workers alone;
  return (is_far || members_.size() > kFreeMembers ? context_.waiters : alone)
      .ForEach(std::ssize(members_), [&](int64_t i) {
        TS_RETURN_IF_ERROR(StopScope::CheckWanted());
        OpenMember& open = members_[i];
        const absl::Status status =
            open.cells.front().member != Join::kFill ? work(open) : absl::OkStatus();
        return status.ok() ? status : Blame(open, status);
      });
}

absl::Status MemberBatches::ForEachTransfer(Visitor visit) {
  for (OpenMember& open : members_) {
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    for (const JoinCell& cell : open.cells)
      TS_RETURN_IF_ERROR(VisitCell(open, cell.position, visit));
  }
  return absl::OkStatus();
}

// A piece counts the join's elements from its cell's corner. Those become the member's elements,
// and those its addresses.
absl::Status MemberBatches::VisitCell(OpenMember& open, int64_t position, Visitor visit) const {
  const Cell cell = schedule_.CellAt(position);
  const Join& join = *cell.source->join();
  Join::Box box = join.BoxOf(cell.number);
  if (box.member == Join::kFill) {
    return schedule_.ForEachPiece(position, [&](const Transfer& piece, std::span<std::byte> out) {
      const Element value = piece.Convert(join.fill());
      return context_.backend.Apply(piece.FilledWith(value), {}, out);
    });
  }
  const Source& member = *open.member.source;
  const TensorSpec& spec = member.layout().spec;
  const Shape shape = ShapeOfScalars(spec);
  Addresses in_member{shape, member.strides()};
  in_member.strides.resize(shape.size(), ByteWidth(spec.type()));

  // A piece stays within its cell, so a step along an axis on which the cell is flat is never
  // taken.
  const Grid& grid = join.grid();
  Addresses in_join{grid.shape(), std::move(box.steps), box.first};
  const Coordinates corner = grid.CornerOf(cell.number);
  for (size_t axis = 0; axis < corner.size(); ++axis) {
    if (grid.CellAround(axis, corner[axis]).size() == 1)
      in_join.strides[axis] = grid.pitches()[axis];
  }

  const auto from_member = [&](const Transfer& piece, std::span<std::byte> out) {
    return visit(member, piece, out);
  };
  const auto by_number = [&](const Transfer& piece, std::span<std::byte> out) {
    return Readdress(Converting(piece, open), out, in_member, context_.ticket, from_member);
  };
  return schedule_.ForEachPiece(position, [&](const Transfer& piece, std::span<std::byte> out) {
    return Readdress(piece, out, in_join, context_.ticket, by_number);
  });
}

Transfer MemberBatches::Converting(Transfer piece, OpenMember& open) {
  const auto& [source, types, decoding] = open.member;
  piece.copy.element_bytes = ByteWidth(source->layout().spec.type());
  piece.copy.swap_bytes = source->layout().SwapBytes();
  if (types.empty()) return piece;
  Chain chain{types};
  if (decoding) chain.decodings = {&*decoding};
  if (!piece.types.empty())
    chain.types.insert(chain.types.end(), piece.types.begin() + 1, piece.types.end());
  if (!piece.decodings.empty()) chain.decodings.resize(types.size() - 1);
  chain.decodings.insert(chain.decodings.end(), piece.decodings.begin(), piece.decodings.end());
  auto kept = std::ranges::find(open.chains, chain);
  if (kept == open.chains.end()) kept = open.chains.insert(kept, std::move(chain));
  piece.types = kept->types;
  piece.decodings = kept->decodings;
  return piece;
}

absl::Status MemberBatches::Blame(const Source* member, const absl::Status& error) {
  const auto open = std::ranges::find(
      members_, member, [](const OpenMember& each) { return each.member.source.get(); });
  if (member == nullptr || open == members_.end() || absl::IsCancelled(error)) return error;
  // What looks damaged may only have been replaced.
  absl::Status cause = IsPassing(error) ? absl::OkStatus() : member->Confirm();
  cause.Update(error);
  return Blame(*open, cause);
}

absl::Status MemberBatches::Blame(const OpenMember& open, const absl::Status& error) {
  culprit_ = open.cells.front().join;
  return WithContext(error, open.cells.front().join->join()->Describe(open.cells.front().member));
}

}  // namespace tensorslice
