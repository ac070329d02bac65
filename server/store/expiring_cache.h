#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <utility>

namespace tensorslice::server {

// Keeps the most recently used values, and lets go of idle ones even if no call ever comes again:
// an open descriptor keeps a deleted file's space in use. Thread-safe.
template <typename T>
class ExpiringCache {
 public:
  static constexpr std::chrono::seconds kIdleTime{3};

  // The weights of the values add up to at most `capacity`, unless the newest alone is heavier.
  explicit ExpiringCache(int64_t capacity) : capacity_(capacity), sweeper_([this] { Sweep(); }) {}

  ~ExpiringCache() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_one();
    sweeper_.join();
  }

  // Null if there is none.
  std::shared_ptr<const T> Find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    entries_.back().expiry = Clock::now() + kIdleTime;
    return entries_.back().value;
  }

  void Put(const std::string& key, std::shared_ptr<const T> value, int64_t weight) {
    Entries dropped;
    const std::lock_guard lock(mutex_);
    if (entries_.empty()) changed_.notify_one();
    Drop(key, dropped);
    while (!entries_.empty() && weight_ + weight > capacity_) Drop(entries_.front().key, dropped);
    entries_.push_back({key, std::move(value), weight, Clock::now() + kIdleTime});
    by_key_.emplace(key, std::prev(entries_.end()));
    weight_ += weight;
  }

  void Erase(const std::string& key) {
    Entries dropped;
    const std::lock_guard lock(mutex_);
    Drop(key, dropped);
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::string key;
    std::shared_ptr<const T> value;
    int64_t weight;
    Clock::time_point expiry;
  };
  using Entries = std::list<Entry>;

  // Closing a file can be slow, so the caller destroys `dropped` once it has unlocked.
  void Drop(const std::string& key, Entries& dropped) {
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return;
    weight_ -= found->second->weight;
    dropped.splice(dropped.end(), entries_, found->second);
    by_key_.erase(found);
  }

  void Sweep() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      if (entries_.empty()) {
        changed_.wait(lock);
      } else if (const Clock::time_point expiry = entries_.front().expiry; Clock::now() < expiry) {
        changed_.wait_until(lock, expiry);
      } else {
        Entries dropped;
        Drop(entries_.front().key, dropped);
        lock.unlock();
        dropped.clear();
        lock.lock();
      }
    }
  }

  const int64_t capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Entries entries_;  // Least recently used first.
  std::unordered_map<std::string, typename Entries::iterator> by_key_;
  int64_t weight_ = 0;
  bool stopping_ = false;
  std::thread sweeper_;
};

}  // namespace tensorslice::server
