#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "budget/admission.h"
#include "budget/lru_cache.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

// Holds what is costly to make and shared by calls, such as parsed headers or decoded chunks. Each
// value has a ticket for as long as it lives, so it counts against the memory limit, and values are
// evicted when a call needs their room. Thread-safe.
class Cache {
 public:
  // Whoever makes a value calls this before taking memory, and gives up on an error.
  using Reserve = std::function<absl::Status(int64_t bytes)>;

  // A cache must be made before `admission` issues tickets. Of several caches, the first that was
  // made is the first to give way.
  Cache(std::shared_ptr<Admission> admission, int64_t capacity_bytes);

  int64_t capacity_bytes() const { return capacity_bytes_; }

  // Returns the value of `key` as it is, or null, and waits for nobody.
  template <typename T>
  std::shared_ptr<const T> Find(const std::string& key) {
    return std::static_pointer_cast<const T>(values_->Find(key));
  }

  // Returns the value of `key` if `is_current` accepts it, and otherwise a new one from `make`.
  // While one thread makes a value, others that want it wait, until their call is stopped. An error
  // is not kept. A key's values must all have one type.
  template <typename T>
  absl::StatusOr<std::shared_ptr<const T>> Get(
      const std::string& key, absl::FunctionRef<bool(const T&)> is_current,
      absl::FunctionRef<absl::StatusOr<T>(const Reserve&)> make) {
    const auto is_current_untyped = [&](const void* value) {
      return is_current(*static_cast<const T*>(value));
    };
    const auto make_untyped = [&](const Reserve& reserve) -> absl::StatusOr<Value> {
      TS_ASSIGN_OR_RETURN(T made, make(reserve));
      return std::make_shared<const T>(std::move(made));
    };
    TS_ASSIGN_OR_RETURN(Value value, GetUntyped(key, is_current_untyped, make_untyped));
    return std::static_pointer_cast<const T>(std::move(value));
  }

  // Does the same for a value that its key determines, and that is therefore always current.
  template <typename T>
  absl::StatusOr<std::shared_ptr<const T>> Get(
      const std::string& key, absl::FunctionRef<absl::StatusOr<T>(const Reserve&)> make) {
    return Get<T>(key, [](const T&) { return true; }, make);
  }

  void Erase(const std::string& key) { values_->Erase(key); }

 private:
  using Value = std::shared_ptr<const void>;

  absl::StatusOr<Value> GetUntyped(const std::string& key,
                                   absl::FunctionRef<bool(const void*)> is_current,
                                   absl::FunctionRef<absl::StatusOr<Value>(const Reserve&)> make);

  const std::shared_ptr<Admission> admission_;
  const int64_t capacity_bytes_;
  const std::shared_ptr<LruCache<void>> values_;
  Mutex mutex_;
  std::condition_variable made_;
  std::set<std::string> being_made_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice
