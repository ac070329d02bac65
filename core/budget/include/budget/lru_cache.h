#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "absl/time/clock.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice {

// Keeps the most recently used values. Thread-safe; lets go of a value only while it
// holds no lock, since that may close a file.
template <typename T>
class LruCache {
 public:
  // The weights of the values add up to at most `capacity`, unless the newest alone is heavier.
  explicit LruCache(int64_t capacity) : capacity_(capacity) {}

  // Returns null if there is no such value.
  std::shared_ptr<const T> Find(const std::string& key) {
    const MutexLock lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    entries_.back().last_used = absl::Now();
    return entries_.back().value;
  }

  void Put(const std::string& key, std::shared_ptr<const T> value, int64_t weight = 1) {
    Entries dropped;
    const MutexLock lock(mutex_);
    MoveOut(key, dropped);
    while (!entries_.empty() && weight_ + weight > capacity_)
      MoveOut(entries_.front().key, dropped);
    by_key_.emplace(key,
                    entries_.insert(entries_.end(), {key, std::move(value), weight, absl::Now()}));
    weight_ += weight;
  }

  void Erase(const std::string& key) {
    Entries dropped;
    const MutexLock lock(mutex_);
    MoveOut(key, dropped);
  }

  // Drops the least recently used value, and tells whether there was one.
  bool DropOldest() {
    Entries dropped;
    const MutexLock lock(mutex_);
    if (!entries_.empty()) MoveOut(entries_.front().key, dropped);
    return !dropped.empty();
  }

  void DropUnusedSince(absl::Time time) {
    Entries dropped;
    const MutexLock lock(mutex_);
    while (!entries_.empty() && entries_.front().last_used < time)
      MoveOut(entries_.front().key, dropped);
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const T> value;
    int64_t weight;
    absl::Time last_used;
  };
  using Entries = std::list<Entry>;

  void MoveOut(const std::string& key, Entries& dropped) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return;
    weight_ -= found->second->weight;
    dropped.splice(dropped.end(), entries_, found->second);
    by_key_.erase(found);
  }

  const int64_t capacity_;
  Mutex mutex_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);  // The least recently used comes first.
  std::unordered_map<std::string, typename Entries::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
  int64_t weight_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensorslice
