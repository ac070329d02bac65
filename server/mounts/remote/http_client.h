#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "curl_loop.h"
#include "http_attempt.h"
#include "remote/counts.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::remote {

// Keeps many requests under way on one thread of its own, and repeats those that fail in passing,
// or that the server would answer in another form.
// It is thread-safe, and must outlive its calls.
class HttpClient {
  struct Exchange;

 public:
  // A request that is under way. Destroying it cancels it.
  class Call {
   public:
    Call(HttpClient& client, std::shared_ptr<Exchange> exchange)
        : client_(client), exchange_(std::move(exchange)) {}
    Call(Call&&) = default;
    ~Call();

    bool IsDone() const;

    // Any status of HTTP is a response. It gives up when the thread's StopScope does.
    absl::StatusOr<std::shared_ptr<const HttpResponse>> Await() const;

   private:
    HttpClient& client_;
    std::shared_ptr<Exchange> exchange_;
  };

  // `counts` must outlive the client.
  HttpClient(HttpSettings settings, RequestCounts& counts);
  ~HttpClient();

  // A request with an error in its place ends with that at once.
  Call Start(absl::StatusOr<HttpRequest> request);

 private:
  using Clock = std::chrono::steady_clock;

  struct Running {
    std::shared_ptr<Exchange> exchange;
    std::unique_ptr<HttpAttempt> attempt;
  };

  void Run(const std::stop_token& stop);
  void BeginAttempts();
  void EndAttempts();
  void Conclude(std::shared_ptr<Exchange> exchange, HttpAttempt::Outcome outcome);
  Running Remove(CURL* handle);

  // Changes the request if another form would get its answer, and returns whether it has.
  bool Reword(Exchange& exchange, const HttpAttempt::Outcome& outcome);

  // Returns how long to wait before the next attempt, or no value if there is to be none.
  std::optional<absl::Duration> PauseAfter(Exchange& exchange, const HttpAttempt::Outcome& outcome);

  const HttpSettings settings_;
  RequestCounts& counts_;
  CurlLoop loop_;
  Mutex mutex_;
  std::deque<std::shared_ptr<Exchange>> waiting_ ABSL_GUARDED_BY(mutex_);

  // Only thread_ touches the rest.
  std::map<CURL*, Running> running_;
  std::multimap<Clock::time_point, std::shared_ptr<Exchange>> resting_;
  Clock::time_point paused_until_;
  bool lacks_suffixes_ = false;
  absl::Time down_since_ = absl::InfinitePast();  // The infinite future while the server answers.

  std::jthread thread_;
};

}  // namespace tensorslice::remote
