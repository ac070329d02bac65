#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <string>

namespace tensorslice::client {

// Remembers which stored tensors have lately given only small results. A client cannot work out
// their size, and a wrong guess costs no more than a round trip, so names may collide and updates
// may be lost. Thread-safe.
class SizeHistory {
 public:
  bool ExpectsSmall(const std::string& name) { return StreakOf(name) >= kMinSmallStreak; }

  void Note(const std::string& name, bool was_small) {
    std::atomic<uint8_t>& streak = StreakOf(name);
    if (!was_small) {
      streak = 0;
    } else if (streak < kMinSmallStreak) {
      ++streak;
    }
  }

 private:
  static constexpr uint8_t kMinSmallStreak = 8;

  std::atomic<uint8_t>& StreakOf(const std::string& name) {
    return streaks_[std::hash<std::string>()(name) % streaks_.size()];
  }

  std::array<std::atomic<uint8_t>, 256> streaks_{};
};

}  // namespace tensorslice::client
