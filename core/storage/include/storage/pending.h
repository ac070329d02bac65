// Answers that may be on their way across a network.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {

// A request that is under way, for one thread at a time. Destroying it cancels it.
template <typename T>
class Pending {
 public:
  virtual ~Pending() = default;

  // Whether Await would return at once.
  virtual bool IsDone() const = 0;

  // Returns the answer, the same each time. Gives up when the thread's StopScope does.
  const absl::StatusOr<T>& Await() {
    if (!answer_) answer_ = AwaitOnce();
    return *answer_;
  }

 private:
  virtual absl::StatusOr<T> AwaitOnce() = 0;

  std::optional<absl::StatusOr<T>> answer_;
};

template <typename T>
using PendingPointer = std::shared_ptr<Pending<T>>;

// Returns a request that `answer()` carries out when it is awaited. If `is_quick`, it counts as
// done.
template <typename T, typename Answer>
PendingPointer<T> Deferred(bool is_quick, Answer answer) {
  class Request final : public Pending<T> {
   public:
    Request(bool quick, Answer function) : is_quick_(quick), answer_(std::move(function)) {}
    bool IsDone() const override { return is_quick_; }

   private:
    absl::StatusOr<T> AwaitOnce() override { return answer_(); }
    bool is_quick_;
    Answer answer_;
  };
  return std::make_shared<Request>(is_quick, std::move(answer));
}

// Returns a request whose answer is that to `first`, or if that is an error, what `fallback()`
// gives.
template <typename T, typename Fallback>
PendingPointer<T> WithFallback(PendingPointer<T> first, Fallback fallback) {
  class Request final : public Pending<T> {
   public:
    Request(PendingPointer<T> request, Fallback function)
        : first_(std::move(request)), fallback_(std::move(function)) {}
    bool IsDone() const override { return first_->IsDone(); }

   private:
    absl::StatusOr<T> AwaitOnce() override {
      return first_->Await().ok() ? first_->Await() : fallback_();
    }
    PendingPointer<T> first_;
    Fallback fallback_;
  };
  return std::make_shared<Request>(std::move(first), std::move(fallback));
}

// Returns a request whose answer is what `convert` makes of the answer to `first`.
template <typename T, typename First, typename Convert>
PendingPointer<T> Converted(PendingPointer<First> first, Convert convert) {
  class Request final : public Pending<T> {
   public:
    Request(PendingPointer<First> request, Convert function)
        : first_(std::move(request)), convert_(std::move(function)) {}
    bool IsDone() const override { return first_->IsDone(); }

   private:
    absl::StatusOr<T> AwaitOnce() override {
      const absl::StatusOr<First>& answer = first_->Await();
      TS_RETURN_IF_ERROR(answer.status());
      return convert_(*answer);
    }
    PendingPointer<First> first_;
    Convert convert_;
  };
  return std::make_shared<Request>(std::move(first), std::move(convert));
}

}  // namespace tensorslice
