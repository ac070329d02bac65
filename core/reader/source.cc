#include "reader/source.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "cell_loader.h"
#include "chunked_array.h"
#include "fetch_window.h"
#include "format/member_blob.h"
#include "reader/join.h"
#include "schedule.h"
#include "summary_reader.h"
#include "tensorslice/error.h"
#include "tensorslice/footprint.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/text.h"

namespace tensorslice {
namespace {

// A band should keep all threads busy, and across a network be worth its round trips.
constexpr int64_t kBandBytesForAThread = int64_t{4} << 20U;
constexpr int64_t kBandBytesForARoundTrip = int64_t{64} << 20U;
constexpr int64_t kBandBytesOfATransposition = int64_t{16} << 20U;

// Returns the work of fetching `range` of the copy, in bytes. A span counts a gap more than it has.
int64_t FetchCost(const StridedCopy& copy, ElementRange range, int64_t gap_bytes) {
  int64_t cost = 0;
  copy.ForEachBox(range, [&](const StridedCopy& box) {
    const Footprint spans(box, gap_bytes);
    const std::optional<int64_t> own =
        CheckedMultiply(spans.span_count(), spans.span_bytes() + gap_bytes);
    cost = CheckedAdd(cost, own.value_or(INT64_MAX)).value_or(INT64_MAX);
  });
  return cost;
}

int64_t MajorFaults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_majflt;
}

// Touches a few of the copy's elements, and tells whether this thread has had to wait for a page
// since it last asked. What the samples miss, the copy runs into, and the next one learns of.
bool LooksCold(const StridedCopy& copy, std::span<const std::byte> mapped) {
  thread_local int64_t known_faults = MajorFaults();
  std::array<int64_t, 3> offsets = {copy.byte_offset, copy.byte_offset, copy.byte_offset};
  for (const CopyAxis& axis : copy.axes) {
    offsets[0] += axis.ByteOffset(0);
    offsets[1] += axis.ByteOffset(axis.count / 2);
    offsets[2] += axis.ByteOffset(axis.count - 1);
  }
  for (const int64_t offset : offsets) {
    const volatile std::byte* sample = &mapped[offset];
    [[maybe_unused]] const std::byte touched = *sample;
  }
  const int64_t faults = MajorFaults();
  return std::exchange(known_faults, faults) != faults;
}

bool IsTransposed(const StridedCopy& copy) {
  return !std::is_sorted(copy.axes.rbegin(), copy.axes.rend(),
                         [](const CopyAxis& a, const CopyAxis& b) {
                           return std::abs(a.byte_stride) < std::abs(b.byte_stride);
                         });
}

// Whether a list goes back and forth across more than a block.
bool HasUnsortedList(const View& view) {
  const auto jumps = [](const Segment& segment) {
    const std::span list(segment.list, segment.list != nullptr ? segment.count : 0);
    if (std::ranges::is_sorted(list)) return false;
    const auto [least, most] = std::ranges::minmax(list);
    return (most - least) * std::abs(segment.step) > Source::kBlockBytes;
  };
  return std::ranges::any_of(
      view.loops, [&](const Loop& loop) { return std::ranges::any_of(loop.segments, jumps); });
}

// Whether the result needs only a few chunks, and those seem to be decoded already. Files that have
// been rewritten show only in the read, so the cost of that is bounded here.
bool IsInCache(const Source& source, const Plan& plan) {
  constexpr int64_t kMaxBytesAtStake = 32 << 20;
  const ChunkedArray& array = *source.chunked();
  auto out = Buffer::Allocate(plan.result().byte_count());  // Only cut into parts; never touched.
  if (!array.IsWarm() || !out.ok()) return false;
  int64_t bytes = 0;
  const auto reserve = [&](int64_t more) {
    return (bytes += more) <= Schedule::kUsualBytes / 4 ? absl::OkStatus() : absl::AbortedError("");
  };
  Schedule schedule;
  const auto add = [&](const Transfer& transfer, std::span<std::byte> part) {
    return transfer.constant != nullptr ? absl::OkStatus()
                                        : schedule.Add(source, transfer, part, reserve);
  };
  if (!plan.ForEachTransfer({0, plan.result().scalar_count()}, out->bytes(), add).ok())
    return false;
  schedule.Sort();
  if (schedule.cell_count() > kMaxBytesAtStake / array.chunking().bytes) return false;
  for (int64_t i = 0; i < schedule.cell_count(); ++i) {
    if (array.FindDecoded(schedule.CellAt(i).number) == nullptr) return false;
  }
  return true;
}

}  // namespace

Shape ShapeOfScalars(const TensorSpec& spec) {
  Shape shape = spec.shape();
  if (spec.text_length() > 1) shape.push_back(spec.text_length());
  return shape;
}

void ReadNeeds::Include(const ReadNeeds& member) {
  worker_bytes = std::max(worker_bytes, member.worker_bytes);
  window_bytes = std::max(window_bytes, member.window_bytes);
  while (chunk_shape.size() < member.chunk_shape.size()) chunk_shape.insert(chunk_shape.begin(), 1);
  for (size_t axis = chunk_shape.size() - member.chunk_shape.size();
       const int64_t side : member.chunk_shape) {
    chunk_shape[axis] = std::max(chunk_shape[axis], side);
    ++axis;
  }
  join_depth = std::max(join_depth, member.join_depth + 1);
  is_far |= member.is_far;
  has_weak_version |= member.has_weak_version;
  keeps_files_open |= member.keeps_files_open;
}

ReadCost ReadCost::With(const ReadCost& other) const {
  return {{std::max(demand.work, other.demand.work),
           std::max(demand.memory_bytes, other.demand.memory_bytes)},
          std::max(band_bytes, other.band_bytes),
          is_serial || other.is_serial};
}

absl::StatusOr<SourcePointer> Source::Open(StoredArray array, absl::Time wanted_at,
                                           Caches* caches) {
  auto source = std::make_shared<Source>(Source(std::move(array.tensor)));
  source->version_ = std::move(array.version);
  source->wanted_at_ = wanted_at;
  source->file_ = std::move(array.file);
  source->described_by_ = std::move(array.described_by);
  if (array.join != nullptr) {
    source->grid_ = array.join->grid();
    source->join_ = std::move(array.join);
    return source;
  }
  const auto& chunking = source->tensor_.chunking;
  if (chunking == nullptr) {
    TS_RETURN_IF_ERROR(source->OpenFlat(caches));
    // A compressed stream keeps its own blocks.
    if (const BlobPointer& file = source->file_;
        source->is_far() && caches != nullptr && caches->chunks.capacity_bytes() > 0 &&
        !file->is_sequential() && !file->description().is_fleeting)
      source->caches_of_ranges_ = caches;
    return source;
  }
  absl::StatusOr<Grid> grid = source->GridOfChunks();
  if (!grid.ok()) return WithContext(grid.status(), Quote(source->file_->description().path));
  source->grid_ = *std::move(grid);
  source->chunked_ = std::make_shared<const ChunkedArray>(chunking, source->file_,
                                                          std::move(array.folder), *caches);
  return source;
}

// The axes of a field, and the characters of a text, lie whole within each chunk.
absl::StatusOr<Grid> Source::GridOfChunks() const {
  const format::Chunking& chunking = *tensor_.chunking;
  const TensorSpec& spec = layout().spec;
  const Shape shape = ShapeOfScalars(spec);
  Shape cell_shape = tensor_.WithFieldAxes(chunking.shape);
  PerAxis<int64_t> cell_strides = chunking.byte_strides;
  if (spec.text_length() > 1) {
    cell_shape.push_back(spec.text_length());
    cell_strides.push_back(ByteWidth(spec.type()));
  }
  Shape chunks_in_a_file(shape.size(), 1);
  for (size_t axis = 0; axis < chunking.shape.size(); ++axis)
    chunks_in_a_file[axis] = chunking.index->ChunksInAFile(axis);
  return Grid::Make(shape, std::move(cell_shape), std::move(cell_strides),
                    std::move(chunks_in_a_file), tensor_.byte_offset);
}

format::ChunkPosition Source::ChunkAt(int64_t cell) const {
  format::ChunkPosition position = grid_->PositionOf(cell);
  position.resize(tensor_.chunking->shape.size());
  return position;
}

absl::Status Source::OpenFlat(Caches* caches) {
  const format::Packing* packing = tensor_.packing.get();
  if (packing != nullptr && packing->bytes) {
    mapped_ = std::as_bytes(std::span(*packing->bytes)).subspan(tensor_.byte_offset);
    return absl::OkStatus();
  }
  const int64_t extent = tensor_.ExtentBytes();
  if (packing != nullptr && packing->member) {
    TS_ASSIGN_OR_RETURN(
        file_, format::OpenMemberBlob(file_, *packing->member, file_->description().path, caches,
                                      packing->member->bytes - extent));
  }
  if (!tensor_.IsNegated()) {
    TS_ASSIGN_OR_RETURN(const std::span<const std::byte> whole, file_->Map());
    if (!whole.empty()) mapped_ = whole.subspan(tensor_.byte_offset, extent);
  }
  TS_ASSIGN_OR_RETURN(grid_, Grid::Make({extent}, {kBlockBytes}, {1}, {1}));
  return absl::OkStatus();
}

SourcePointer Source::InMemory(const TensorView& tensor, std::shared_ptr<const void> owner) {
  auto source = std::make_shared<Source>(Source({tensor.layout()}));
  source->owner_ = std::move(owner);
  source->mapped_ = tensor.bytes();
  return source;
}

PerAxis<int64_t> Source::strides() const {
  return chunked_ != nullptr || join_ != nullptr ? grid_->pitches() : tensor_.ByteStrides();
}

bool Source::has_weak_version() const {
  return join_ != nullptr ? join_->needs().has_weak_version
                          : chunked_ != nullptr && chunked_->can_change();
}

bool Source::is_far() const {
  return (file_ != nullptr && file_->is_far()) || (join_ != nullptr && join_->needs().is_far);
}

ReadNeeds Source::needs() const {
  if (join_ != nullptr) return join_->needs();
  return {
      .worker_bytes = CellLoader::MemoryBytes(*this),
      .window_bytes = FetchWindow::LeastMemoryBytes(*this),
      .chunk_shape = chunked_ != nullptr ? tensor_.WithFieldAxes(tensor_.chunking->shape) : Shape(),
      .is_far = is_far(),
      .has_weak_version = has_weak_version(),
      .keeps_files_open = open_file() != nullptr};
}

const void* Source::open_file() const {
  if (chunked_ != nullptr && chunked_->folder() != nullptr) return chunked_->folder()->open_file();
  return file_ != nullptr ? file_->open_file() : nullptr;
}

std::string_view Source::identity() const {
  if (chunked_ != nullptr) return chunked_->identity();
  if (join_ != nullptr && !join_->needs().chunk_shape.empty()) return version_;
  return file_ != nullptr && file_->is_sequential() ? file_->description().fingerprint
                                                    : std::string_view();
}

// The thread that reads chunks also waits for the workers that decode them, so it must not be one
// of theirs.
ReadCost Source::CostOf(const Plan& plan, const ReadLimits& limits, bool may_be_brief) const {
  if (plan.summary_input() != nullptr) return CostOfSummary(*this, plan, limits, may_be_brief);
  if (join_ != nullptr) return CostOfJoin(limits);
  if (chunked_ == nullptr) return CostOfFlat(plan, limits, may_be_brief);
  const int64_t worker_bytes = CellLoader::MemoryBytes(*this);
  ReadCost cost{{Work::kBrief, Schedule::kUsualBytes + worker_bytes},
                is_far() ? kBandBytesForARoundTrip : kBandBytesForAThread * limits.threads,
                /*is_serial=*/true};
  if (may_be_brief && IsInCache(*this, plan)) return cost;
  cost.demand = {is_far() ? Work::kFetch : Work::kRead,
                 Schedule::kUsualBytes + CellLoader::MostAtOnce(*this, limits) * worker_bytes +
                     FetchWindow::LeastMemoryBytes(*this)};
  return cost;
}

// Each level of joins has a schedule, and so have the members. Only chunks get several workers.
ReadCost Source::CostOfJoin(const ReadLimits& limits) const {
  const ReadNeeds& needs = join_->needs();
  const int64_t worker_bytes =
      needs.chunk_shape.empty()
          ? needs.worker_bytes
          : std::max(needs.worker_bytes,
                     std::min(needs.worker_bytes * limits.threads, limits.memory_bytes / 4));
  return {{is_far() ? Work::kFetch : Work::kRead,
           (needs.join_depth + 1) * Schedule::kUsualBytes + worker_bytes + needs.window_bytes},
          is_far() ? kBandBytesForARoundTrip : kBandBytesForAThread * limits.threads,
          /*is_serial=*/true};
}

ReadCost Source::CostOfFlat(const Plan& plan, const ReadLimits& limits, bool may_be_brief) const {
  constexpr int64_t kMaxBriefFetchCost = int64_t{2} << 20U;
  if (is_resident()) return {{is_far() ? Work::kFetch : Work::kBrief}};
  const int64_t elements = plan.result().scalar_count();
  const int width = ByteWidth(layout().spec.type());
  ReadCost cost{{Work::kCompute}};
  if (mapped_.empty()) {
    cost.demand.work = is_far() ? Work::kFetch : Work::kRead;
    cost.demand.memory_bytes = Schedule::kUsualBytes + CellLoader::MemoryBytes(*this) +
                               FetchWindow::LeastMemoryBytes(*this);
  } else if (may_be_brief && file_->IsWarm(elements * width) &&
             FetchCost(plan.outline(), {0, elements}, kPageBytes) <= kMaxBriefFetchCost) {
    cost.demand.work = Work::kBrief;
  }
  cost.is_serial = is_far() || file_->is_sequential();
  if (cost.is_serial) {
    cost.band_bytes = is_far() ? kBandBytesForARoundTrip : kBandBytesForAThread;
  } else if (elements > kBlockBytes / width && IsScattered(plan, kBlockBytes / width)) {
    cost.band_bytes = std::min(kBandBytesOfATransposition, limits.memory_bytes / 16);
  }
  return cost;
}

// In memory, what counts is the cache lines that a part of a transposition shares with the next.
bool Source::IsScattered(const Plan& plan, int64_t elements) const {
  constexpr int64_t kTolerableWaste = 4;
  constexpr int64_t kCacheLineBytes = 64;
  const StridedCopy& copy = plan.outline();
  if (file_->is_sequential()) return IsTransposed(copy) || HasUnsortedList(*plan.view());
  if (!IsTransposed(copy)) return false;
  if (!mapped_.empty() && file_->IsWarm(0)) {
    const int64_t rows = (elements - 1) / (copy.ElementCount() / copy.axes.front().count) + 1;
    return std::abs(copy.axes.front().byte_stride) <= kCacheLineBytes / kTolerableWaste / rows;
  }
  return FetchCost(copy, {0, elements}, GapWorthReading(*this)) / (is_far() ? 2 : kTolerableWaste) >
         elements * copy.element_bytes;
}

bool Source::IsAtHand(const StridedCopy& copy) const {
  return is_resident() || (!mapped_.empty() && !LooksCold(copy, mapped_));
}

void Source::NoteRead(int64_t scalars) const {
  if (!mapped_.empty() && !is_resident())
    file_->NoteMappedRead(scalars * ByteWidth(layout().spec.type()));
}

void Source::PrefetchAfter(const Plan& plan, ElementRange range) const {
  constexpr int64_t kRangesAhead = 8;
  constexpr int64_t kMaxBytesAhead = int64_t{16} << 20U;
  if (is_resident() || mapped_.empty() || !plan.is_outline_exact() ||
      plan.summary_input() != nullptr)
    return;
  const StridedCopy& copy = plan.outline();
  const ElementRange ahead{range.end, range.end + std::min(copy.ElementCount() - range.end,
                                                           kRangesAhead * range.size())};
  if (ahead.size() == 0 || FetchCost(copy, ahead, kPageBytes) > kMaxBytesAhead) return;
  copy.ForEachBox(ahead, [&](const StridedCopy& box) {
    const Footprint spans(box, kPageBytes);
    for (int64_t i = 0; i < spans.span_count(); ++i)
      file_->Prefetch(
          ByteRange{0, spans.span_bytes()}.ShiftedBy(tensor_.byte_offset + spans.SpanOffset(i)));
  });
}

absl::Status Source::Confirm() const {
  for (const BlobPointer& file : described_by_) TS_RETURN_IF_ERROR(file->ConfirmSince(wanted_at_));
  if (chunked_ != nullptr && chunked_->folder() != nullptr)
    return chunked_->folder()->ConfirmSince(wanted_at_);
  return file_ != nullptr ? file_->ConfirmSince(wanted_at_) : absl::OkStatus();
}

}  // namespace tensorslice
