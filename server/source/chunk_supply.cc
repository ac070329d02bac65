// A remote chunk that is a file of its own takes one request. A shard takes one for its index and
// then those for its chunks, unless its index is remembered: then the chunks are asked for at once,
// while another request makes sure that the shard is still the same. A decoded chunk in the cache
// is made sure of likewise.
#include "chunk_supply.h"

#include <algorithm>
#include <utility>

namespace tensorslice::server {
namespace {

constexpr int64_t kBytesOfASlot = 512;

std::string FingerprintOf(const BlobPointer& file) {
  return file != nullptr ? file->description().fingerprint : "";
}

int64_t MaxStoredBytes(const ChunkedArray& array) {
  return decode::ChunkDecoder::MaxEncodedBytes(array.grid.chunking());
}

int64_t BytesOfAChunk(const ChunkedArray& array) {
  if (!array.is_far()) return kBytesOfASlot;
  return kBytesOfASlot + MaxStoredBytes(array) + kMaxJoinedGapBytes;
}

std::string KeyOfShard(const ChunkedArray& array, int64_t chunk) {
  return absl::StrFormat("%s remote shard %d", array.fingerprint, array.grid.FileOf(chunk));
}

// Keeps the shard's description, with the index that came along.
void RememberShard(const ChunkedArray& array, int64_t chunk, const BlobPointer& shard) {
  const auto is_same = [&](const BlobPointer& kept) {
    return FingerprintOf(kept) == FingerprintOf(shard);
  };
  const auto keep = [&](const Cache::Reserve& reserve) -> absl::StatusOr<BlobPointer> {
    TS_RETURN_IF_ERROR(reserve(array.grid.chunking().shardings.front().index_bytes));
    return shard;
  };
  array.resources.headers.Get<BlobPointer>(KeyOfShard(array, chunk), is_same, keep).IgnoreError();
}

}  // namespace

int64_t ChunkSupply::LeastMemoryBytes(const ChunkedArray& array) {
  const auto& shardings = array.grid.chunking().shardings;
  return BytesOfAChunk(array) + (shardings.empty() ? 0 : shardings.front().index_bytes);
}

ChunkSupply::ChunkSupply(const ChunkedArray& array, std::vector<int64_t> chunks)
    : array_(array),
      chunks_(std::move(chunks)),
      ticket_(array.resources.admission->Issue()),
      locator_(array) {
  const int64_t affordable =
      std::min<int64_t>(array.resources.admission->limits().memory_bytes / 8, 256 << 20) /
      LeastMemoryBytes(array);
  window_ = std::max<int64_t>(
      std::min<int64_t>({affordable, array.is_far() ? 512 : 4096, std::ssize(chunks_)}), 1);
  // A request for several chunks lasts until the last of them is done.
  const auto more_than_least = [&] {
    const int64_t bytes = (window_ - 1) * LeastMemoryBytes(array);
    return bytes + std::min(bytes, kMaxJoinedBytes);
  };
  while (window_ > 1 && !ticket_->Reserve({.memory_bytes = more_than_least()}).ok()) window_ /= 2;
}

absl::StatusOr<int64_t> ChunkSupply::Advance(int64_t next) {
  for (; first_ < next; ++first_) slots_.pop_front();
  // Taking on many at a time lets their requests be joined.
  if (std::ssize(slots_) <= window_ / 2)
    TS_RETURN_IF_ERROR(Extend(std::min(std::ssize(chunks_), next + window_)));
  const auto is_done = [](const std::shared_ptr<Fetch>& fetch) {
    return !fetch || fetch->IsDone();
  };
  for (; ready_ < first_ + std::ssize(slots_); ++ready_) {
    Slot& slot = slots_[ready_ - first_];
    if (ready_ > next && !(is_done(slot.opening) && is_done(slot.fetch))) break;
    TS_RETURN_IF_ERROR(Complete(slot));
  }
  return ready_;
}

absl::Status ChunkSupply::Extend(int64_t end) {
  std::vector<Slot*> unsettled;
  for (int64_t position = first_ + std::ssize(slots_); position < end; ++position) {
    Slot& slot = slots_.emplace_back(chunks_[position]);
    slot.supplied.decoded = array_.FindDecoded(slot.chunk);
    if (slot.supplied.decoded == nullptr || array_.can_change()) unsettled.push_back(&slot);
  }
  if (unsettled.empty()) return absl::OkStatus();
  if (array_.container != nullptr) {
    TS_RETURN_IF_ERROR(FindInContainer(unsettled));
  } else if (array_.grid.chunking().shardings.empty()) {
    OpenFiles(unsettled);
  } else {
    TS_RETURN_IF_ERROR(FindInShards(unsettled));
  }
  StartFetchesFor(unsettled);
  return absl::OkStatus();
}

absl::Status ChunkSupply::FindInContainer(std::span<Slot* const> slots) const {
  std::vector<int64_t> chunks;
  for (const Slot* slot : slots) chunks.push_back(slot->chunk);
  TS_ASSIGN_OR_RETURN(std::vector<StoredChunk> stored, LocateInContainer(array_, chunks));
  for (size_t i = 0; i < slots.size(); ++i) slots[i]->supplied.stored = std::move(stored[i]);
  return absl::OkStatus();
}

void ChunkSupply::OpenFiles(std::span<Slot* const> slots) const {
  for (Slot* slot : slots) {
    if (slot->supplied.decoded != nullptr) slot->assumed = slot->supplied.decoded->fingerprint;
    slot->opening = array_.StartOpeningFileOf(
        slot->chunk, Portion::First(slot->assumed ? 1 : MaxStoredBytes(array_)));
  }
}

absl::Status ChunkSupply::FindInShards(std::span<Slot* const> slots) {
  const format::Sharding& sharding = array_.grid.chunking().shardings.front();
  const Portion index = sharding.index_is_first ? Portion::First(sharding.index_bytes)
                                                : Portion::Last(sharding.index_bytes);
  std::vector<std::shared_ptr<const BlobPointer>> remembered(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    const int64_t chunk = slots[i]->chunk;
    if (i > 0 && array_.grid.FileOf(chunk) == array_.grid.FileOf(slots[i - 1]->chunk)) {
      remembered[i] = remembered[i - 1];
      slots[i]->opening = slots[i - 1]->opening;
      continue;
    }
    remembered[i] = array_.resources.headers.Find<BlobPointer>(KeyOfShard(array_, chunk));
    if (remembered[i] != nullptr && !array_.can_change()) continue;
    slots[i]->opening =
        array_.StartOpeningFileOf(chunk, remembered[i] != nullptr ? Portion() : index);
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    Slot& slot = *slots[i];
    if (remembered[i] != nullptr && Assume(*remembered[i], slot).ok()) continue;
    if (slot.opening == nullptr) slot.opening = array_.StartOpeningFileOf(slot.chunk, index);
    TS_ASSIGN_OR_RETURN(const BlobPointer shard, slot.opening->Await());
    RememberShard(array_, slot.chunk, shard);
    TS_RETURN_IF_ERROR(Assume(shard, slot));
  }
  return absl::OkStatus();
}

// A chunk of an impossible size is left to the decoder, which refuses it unread.
void ChunkSupply::StartFetchesFor(std::span<Slot* const> slots) const {
  std::vector<WantedRange> wanted;
  std::vector<Slot*> wanting;
  for (Slot* slot : slots) {
    const auto& [blob, range, skipped_codecs] = slot->supplied.stored;
    const RemoteBlob* remote = blob != nullptr ? blob->AsRemote() : nullptr;
    if (remote == nullptr || range.size() == 0 || range.size() > MaxStoredBytes(array_) ||
        !remote->Held(range).empty())
      continue;
    wanted.push_back({remote, range});
    wanting.push_back(slot);
  }
  StartFetches(wanted);
  for (size_t i = 0; i < wanted.size(); ++i) wanting[i]->fetch = std::move(wanted[i].fetch);
}

absl::Status ChunkSupply::Assume(const BlobPointer& file, Slot& slot) {
  auto& [decoded, stored] = slot.supplied;
  if (decoded == nullptr || decoded->fingerprint != FingerprintOf(file)) {
    decoded = nullptr;
    locator_.Adopt(slot.chunk, file);
    TS_ASSIGN_OR_RETURN(stored, locator_.Locate(slot.chunk));
  }
  slot.assumed = FingerprintOf(file);
  return absl::OkStatus();
}

absl::Status ChunkSupply::Complete(Slot& slot) {
  if (slot.opening != nullptr) {
    TS_ASSIGN_OR_RETURN(const BlobPointer file, std::exchange(slot.opening, nullptr)->Await());
    if (slot.assumed != FingerprintOf(file)) {
      if (!array_.grid.chunking().shardings.empty()) RememberShard(array_, slot.chunk, file);
      slot.fetch = nullptr;
      TS_RETURN_IF_ERROR(Assume(file, slot));
      StartFetchesFor(std::array{&slot});
    }
  }
  if (slot.fetch != nullptr) {
    TS_ASSIGN_OR_RETURN(slot.supplied.stored.blob, std::exchange(slot.fetch, nullptr)->Await());
  }
  return absl::OkStatus();
}

}  // namespace tensorslice::server
