#include "io/mapping.h"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cassert>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <optional>

#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::io {
namespace {

// Records where one mapping lies, for the signal handler. A handler cannot take a mutex, so this is
// a sequence lock: the extent is valid only if `sequence_` was even, and the same before and after
// reading it.
class Slot {
 public:
  bool TryClaim() { return !claimed_.load(std::memory_order_relaxed) && !claimed_.exchange(true); }

  void Publish(std::span<std::byte> extent) {
    assert(claimed_);
    ++sequence_;
    data_ = extent.data();
    size_ = extent.size();
    faulted_ = false;
    ++sequence_;
  }

  void Release() {
    Publish({});
    claimed_ = false;
  }

  // If `address` is in this mapping, replaces the whole mapping with zeros and returns whether that
  // worked. The flag is set first, so that no thread can see the zeros and miss it.
  bool ZeroMappingAt(const void* address) {
    const uint32_t before = sequence_;
    std::byte* const data = data_;
    const size_t size = size_;
    if (before % 2 != 0 || sequence_ != before) return false;
    if (reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(data) >= size) {
      return false;
    }
    faulted_ = true;
    return mmap(data, size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                0) != MAP_FAILED;
  }

  bool faulted() const { return faulted_; }

 private:
  std::atomic<std::byte*> data_ = nullptr;
  std::atomic<size_t> size_ = 0;
  std::atomic<uint32_t> sequence_ = 0;
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> faulted_ = false;
};

// Half of the mappings that Linux allows a process by default, since the allocator needs
// some too.
constexpr size_t kMaxMappings = 32768;

constinit std::array<Slot, kMaxMappings> slots;
constinit struct sigaction previous_action{};

std::optional<size_t> ClaimSlot() {
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].TryClaim()) return i;
  }
  return std::nullopt;
}

bool ZeroMappingAt(const void* address) {
  const int saved_errno = errno;
  bool repaired = false;
  for (size_t i = 0; i < slots.size() && !repaired; ++i) repaired = slots[i].ZeroMappingAt(address);
  errno = saved_errno;
  return repaired;
}

void OnBusError(int signal, siginfo_t* info, void* context) {
  const bool is_fault = info->si_code > 0;  // False if the signal was sent, as by kill.
  if (is_fault && ZeroMappingAt(info->si_addr)) return;

  const auto previous = previous_action.sa_handler;
  if (previous == SIG_IGN && !is_fault) return;
  if (previous == SIG_DFL || previous == SIG_IGN) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  } else if ((previous_action.sa_flags & SA_SIGINFO) != 0) {
    previous_action.sa_sigaction(signal, info, context);
  } else {
    previous(signal);
  }
}

void InstallHandler() {
  struct sigaction action{};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigemptyset(&action.sa_mask);
  sigaction(SIGBUS, &action, &previous_action);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Mapping>> Mapping::Make(const File& file, int64_t size) {
  static std::once_flag installed;
  std::call_once(installed, InstallHandler);

  const std::optional<size_t> slot = ClaimSlot();
  if (!slot) {
    return Error(ErrorReason::kOutOfResources, "cannot map %s: %d files are mapped already",
                 Quote(file.name()), kMaxMappings);
  }
  void* const data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (data == MAP_FAILED) {
    slots[*slot].Release();
    return ErrnoError(errno, "map", file.name());
  }
  const std::span bytes(static_cast<std::byte*>(data), size);
  slots[*slot].Publish(bytes);
  return std::unique_ptr<Mapping>(new Mapping(bytes, *slot));
}

Mapping::~Mapping() {
  // The slot goes first, because once they are unmapped the addresses may be given to someone else.
  slots[slot_].Release();
  munmap(bytes_.data(), bytes_.size());
}

bool Mapping::faulted() const { return slots[slot_].faulted(); }

void Mapping::DisableReadAhead() const { madvise(bytes_.data(), bytes_.size(), MADV_RANDOM); }

}  // namespace tensorslice::io
