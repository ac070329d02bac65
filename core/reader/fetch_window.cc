#include "fetch_window.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "decode/chunk_decoder.h"
#include "kept_ranges.h"

namespace tensorslice {
namespace {

constexpr int64_t kBytesOfASlot = 512;
constexpr int64_t kMaxSlots = 1024;
constexpr int64_t kMaxDiskBytesAhead = int64_t{16} << 20U;

std::string FingerprintOf(const BlobPointer& file) {
  return file != nullptr ? file->description().fingerprint : "";
}

int64_t MaxStoredBytes(const ChunkedArray& array) {
  return decode::ChunkDecoder::MaxEncodedBytes(array.chunking());
}

std::string KeyOfShard(const Cell& cell) {
  return absl::StrCat(cell.source->chunked()->identity(), "file ",
                      cell.source->grid().FileOf(cell.number));
}

// Keeps the description of a file of several chunks, with the table that came along.
void RememberShard(const Cell& cell, const BlobPointer& shard) {
  const ChunkedArray& array = *cell.source->chunked();
  const std::optional<Portion> table = array.index().TableOfAFile();
  if (!table || (shard != nullptr && shard->description().is_fleeting)) return;
  const auto is_same = [&](const BlobPointer& kept) {
    return FingerprintOf(kept) == FingerprintOf(shard);
  };
  const auto keep = [&](const Cache::Reserve& reserve) -> absl::StatusOr<BlobPointer> {
    TS_RETURN_IF_ERROR(reserve(table->bytes + kMaxJoinedGapBytes));
    return shard;
  };
  array.caches().headers.Get<BlobPointer>(KeyOfShard(cell), is_same, keep).IgnoreError();
}

int64_t LeastMemoryOf(const Schedule& schedule) {
  int64_t bytes = 0;
  for (const Source* source : schedule.sources())
    bytes = std::max(bytes, FetchWindow::LeastMemoryBytes(*source));
  return bytes;
}

}  // namespace

// Joining may fetch a gap beside each range, and a block's spans are further apart than that.
int64_t FetchWindow::LeastMemoryBytes(const Source& source) {
  if (!source.is_far()) return 0;
  const ChunkedArray* array = source.chunked();
  if (array == nullptr) return 2 * Source::kBlockBytes;
  return kBytesOfASlot + MaxStoredBytes(*array) + kMaxJoinedGapBytes +
         array->index().TableOfAFile().value_or(Portion()).bytes;
}

// A few slots for a disk are too small to count.
FetchWindow::FetchWindow(const Schedule& schedule, Ticket& ticket, const Workers& waiters)
    : schedule_(schedule),
      waiters_(waiters),
      max_memory_bytes_(std::min<int64_t>(ticket.limits().memory_bytes / 8, 512 << 20)),
      least_memory_bytes_(LeastMemoryOf(schedule) + 64 * kBytesOfASlot),
      loan_(ticket, least_memory_bytes_) {}

absl::StatusOr<int64_t> FetchWindow::Advance(int64_t next) {
  for (; first_ < next; ++first_, slots_.pop_front()) {
    load_.memory_bytes -= slots_.front().load.memory_bytes;
    load_.disk_bytes -= slots_.front().load.disk_bytes;
  }
  awaited_ = nullptr;
  // Taking on many at a time lets their requests be joined.
  if (first_ >= refill_at_) {
    TS_RETURN_IF_ERROR(Extend());
    refill_at_ = first_ + (std::ssize(slots_) + 1) / 2;
  }
  TS_RETURN_IF_ERROR(Reconcile(next));
  const auto is_done = [](const WantedRange& wanted) {
    return !wanted.fetch || wanted.fetch->IsDone();
  };
  for (; ready_ < reconciled_; ++ready_) {
    const Slot& slot = slots_[ready_ - first_];
    if (ready_ > next && !std::ranges::all_of(slot.ranges, is_done)) break;
    awaited_ = slot.cell.source;
    for (const WantedRange& wanted : slot.ranges) {
      if (wanted.fetch != nullptr) TS_RETURN_IF_ERROR(wanted.fetch->Await().status());
    }
    if (slot.file != nullptr && slot.file->is_far() &&
        slot.cell.source->chunked()->folder() != nullptr)
      TS_RETURN_IF_ERROR(slot.file->Verify());
  }
  return ready_;
}

FetchWindow::Slot FetchWindow::SlotFor(int64_t position) const {
  Slot slot{{schedule_.CellAt(position)}, {.memory_bytes = kBytesOfASlot}};
  const Source& source = *slot.cell.source;
  if (source.chunked() != nullptr) {
    slot.load.memory_bytes = std::max(kBytesOfASlot, LeastMemoryBytes(source));
    return slot;
  }
  const int64_t start = source.tensor().byte_offset + slot.cell.number * Source::kBlockBytes;
  for (const ByteRange span : schedule_.SpansOf(position)) {
    slot.ranges.push_back({source.file(), span.ShiftedBy(start)});
    (source.is_far() ? slot.load.memory_bytes : slot.load.disk_bytes) +=
        span.size() + GapWorthReading(source);
  }
  RecallRanges(slot.cell, slot.ranges);
  return slot;
}

// A request for several cells lasts until the last of them is done.
bool FetchWindow::MakeRoom(const Load& load) {
  const Load total{load_.memory_bytes + load.memory_bytes, load_.disk_bytes + load.disk_bytes};
  if (!slots_.empty() &&
      (std::ssize(slots_) == kMaxSlots || total.disk_bytes > kMaxDiskBytesAhead ||
       total.memory_bytes > std::max(max_memory_bytes_, least_memory_bytes_) ||
       !loan_
            .GrowTo(total.memory_bytes +
                    std::min(load_.memory_bytes, MaxJoinedBytesOf(total.memory_bytes)))
            .ok()))
    return false;
  load_ = total;
  return true;
}

absl::Status FetchWindow::Extend() {
  std::vector<Slot*> added;
  std::vector<FileSlots> files;
  while (end() < schedule_.cell_count()) {
    Slot made = SlotFor(end());
    if (!MakeRoom(made.load)) break;
    Slot& slot = slots_.emplace_back(std::move(made));
    added.push_back(&slot);
    const auto [source, number] = slot.cell;
    if (source->chunked() == nullptr || LeavesToLoader(*source)) continue;
    const ChunkedArray& array = *source->chunked();
    slot.decoded = array.FindDecoded(number);
    if (slot.decoded != nullptr && !array.can_change()) continue;
    const Cell* last = files.empty() ? nullptr : &files.back().back()->cell;
    if (last == nullptr || last->source != source ||
        (array.folder() != nullptr &&
         source->grid().FileOf(last->number) != source->grid().FileOf(number)))
      files.emplace_back();
    files.back().push_back(&slot);
  }
  TS_RETURN_IF_ERROR(FindChunks(files));
  StartFetchesFor(added);
  return absl::OkStatus();
}

std::optional<BlobPointer> FetchWindow::StartOpening(const FileSlots& slots) {
  Slot& first = *slots.front();
  const ChunkedArray& array = *first.cell.source->chunked();
  if (array.folder() == nullptr) return array.own_file();
  const std::optional<Portion> table = array.index().TableOfAFile();
  std::optional<BlobPointer> remembered;
  if (const auto kept =
          table ? array.caches().headers.Find<BlobPointer>(KeyOfShard(first.cell)) : nullptr)
    remembered = *kept;
  if (remembered && !array.can_change()) return remembered;
  if (!table && first.decoded != nullptr) first.assumed = first.decoded->file_fingerprint;
  const Portion wanted = remembered || first.assumed
                             ? Portion()
                             : table.value_or(Portion::First(MaxStoredBytes(array)));
  const auto opening = array.folder()->StartOpen(
      array.index().PathOf(first.cell.source->ChunkAt(first.cell.number)), wanted);
  for (Slot* slot : slots) slot->opening = opening;
  return remembered;
}

// A chunk that is a file of its own needs nothing but its opening, which Reconcile takes up.
absl::Status FetchWindow::FindChunks(std::span<const FileSlots> files) const {
  std::vector<std::pair<const FileSlots*, BlobPointer>> known;
  std::vector<const FileSlots*> shards;
  bool has_own_files = false;
  for (const FileSlots& slots : files) {
    const ChunkedArray& array = *slots.front()->cell.source->chunked();
    has_own_files |= array.folder() == nullptr;
    if (std::optional<BlobPointer> file = StartOpening(slots)) {
      known.emplace_back(&slots, *std::move(file));
    } else if (array.index().TableOfAFile()) {
      shards.push_back(&slots);
    }
  }
  const Workers alone;
  TS_RETURN_IF_ERROR((has_own_files ? waiters_ : alone).ForEach(std::ssize(known), [&](int64_t i) {
    const auto& [slots, file] = known[i];
    const absl::Status status = Assume(file, *slots);
    // A remembered shard that no longer reads has been replaced, which its opening will show.
    return slots->front()->opening != nullptr ? absl::OkStatus() : status;
  }));
  for (const FileSlots* slots : shards) {
    TS_ASSIGN_OR_RETURN(const BlobPointer shard, slots->front()->opening->Await());
    RememberShard(slots->front()->cell, shard);
    TS_RETURN_IF_ERROR(Assume(shard, *slots));
  }
  return absl::OkStatus();
}

absl::Status FetchWindow::Reconcile(int64_t next) {
  std::vector<Slot*> changed;
  for (; reconciled_ < end(); ++reconciled_) {
    Slot* const slot = &slots_[reconciled_ - first_];
    if (slot->opening == nullptr) continue;
    if (reconciled_ > next && !slot->opening->IsDone()) break;
    awaited_ = slot->cell.source;
    TS_ASSIGN_OR_RETURN(const BlobPointer file, slot->opening->Await());
    slot->opening = nullptr;
    if (slot->assumed == FingerprintOf(file)) continue;
    RememberShard(slot->cell, file);
    TS_RETURN_IF_ERROR(Assume(file, {&slot, 1}));
    changed.push_back(slot);
  }
  StartFetchesFor(changed);
  return absl::OkStatus();
}

// A chunk of an impossible size is left to the decoder, which refuses it unread.
absl::Status FetchWindow::Assume(const BlobPointer& file, std::span<Slot* const> slots) {
  const Source& source = *slots.front()->cell.source;
  const ChunkedArray& array = *source.chunked();
  const std::string fingerprint = FingerprintOf(file);
  std::vector<Slot*> wanting;
  std::vector<format::ChunkPosition> chunks;
  for (Slot* slot : slots) {
    if (slot->decoded != nullptr && slot->decoded->file_fingerprint == fingerprint) continue;
    static_cast<SuppliedCell&>(*slot) = {.cell = slot->cell, .file = file};
    wanting.push_back(slot);
    chunks.push_back(source.ChunkAt(slot->cell.number));
  }
  if (file != nullptr && !chunks.empty()) {
    TS_ASSIGN_OR_RETURN(const auto places,
                        array.index().Locate(*file, chunks, array.caches().headers));
    for (size_t i = 0; i < wanting.size(); ++i) {
      wanting[i]->place = places[i];
      if (places[i] && places[i]->range.size() > 0 &&
          places[i]->range.size() <= MaxStoredBytes(array))
        wanting[i]->ranges = {{file, places[i]->range}};
    }
  }
  for (Slot* slot : slots) slot->assumed = fingerprint;
  return absl::OkStatus();
}

void FetchWindow::StartFetchesFor(std::span<Slot* const> slots) {
  std::vector<WantedRange*> far;
  for (Slot* slot : slots) {
    for (WantedRange& wanted : slot->ranges) {
      if (wanted.fetch != nullptr) continue;
      if (wanted.blob->is_far()) {
        far.push_back(&wanted);
      } else if (!slot->cell.source->mapped().empty()) {
        wanted.blob->Prefetch(wanted.range);
      }
    }
  }
  StartFetches(far);
}

}  // namespace tensorslice
