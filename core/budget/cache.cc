#include "budget/cache.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "budget/stop_scope.h"

namespace tensorslice {
namespace {

constexpr int64_t kBytesOfAnyValue = 2048;

}  // namespace

Cache::Cache(std::shared_ptr<Admission> admission, int64_t capacity_bytes)
    : admission_(std::move(admission)),
      capacity_bytes_(capacity_bytes),
      values_(std::make_shared<LruCache<void>>(capacity_bytes)) {
  admission_->AddEvictor([weak_values = std::weak_ptr(values_)] {
    const auto values = weak_values.lock();
    return values != nullptr && values->DropOldest();
  });
}

absl::StatusOr<Cache::Value> Cache::GetUntyped(
    const std::string& key, absl::FunctionRef<bool(const void*)> is_current,
    absl::FunctionRef<absl::StatusOr<Value>(const Reserve&)> make) {
  if (Value kept = values_->Find(key); kept && is_current(kept.get())) return kept;
  {
    const std::stop_callback wake(StopScope::current(), [this] {
      const MutexLock lock(mutex_);
      made_.notify_all();
    });
    MutexLock lock(mutex_);
    while (!being_made_.insert(key).second) {
      TS_RETURN_IF_ERROR(StopScope::CheckWanted());
      lock.Wait(made_);
    }
  }
  const absl::Cleanup let_others_in = [&] {
    const MutexLock lock(mutex_);
    being_made_.erase(key);
    made_.notify_all();
  };
  if (Value kept = values_->Find(key); kept && is_current(kept.get())) return kept;
  values_->Erase(key);

  const auto held = std::make_shared<std::pair<std::shared_ptr<Ticket>, Value>>(
      admission_->Issue(Admission::Holder::kCache), nullptr);
  int64_t weight = 0;
  const Reserve reserve = [&](int64_t bytes) {
    weight += bytes;
    return held->first->Reserve({.memory_bytes = bytes});
  };
  TS_RETURN_IF_ERROR(reserve(kBytesOfAnyValue + 2 * std::ssize(key)));
  TS_ASSIGN_OR_RETURN(held->second, make(reserve));
  Value value(held, held->second.get());
  values_->Put(key, value, weight);
  return value;
}

}  // namespace tensorslice
