#include "http_client.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "budget/stop_scope.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::remote {
namespace {

constexpr size_t kMaxRunning = 128;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(50);
constexpr absl::Duration kMaxAskedDelay = absl::Minutes(5);
constexpr int kTimeoutsOfAnOutage = 3;

}  // namespace

struct HttpClient::Exchange {
  void AskForSizeFirst() {
    if (request.portion && request.portion->offset < 0)
      wanted_suffix = std::exchange(*request.portion, Portion::First(1)).bytes;
  }

  HttpRequest request;
  int attempts = 0;
  bool is_repeated = false;
  absl::Time down_since = absl::InfiniteFuture();  // Its host may be down while others answer.
  int64_t wanted_suffix =
      0;  // If not 0, the request only learns the size, for a suffix of so many bytes.
  std::atomic<bool> is_cancelled = false;
  Mutex mutex;
  std::condition_variable changed;
  std::optional<absl::StatusOr<HttpResponse>> response ABSL_GUARDED_BY(mutex);  // It is set once.
};

HttpClient::Call::~Call() {
  if (exchange_ == nullptr || IsDone()) return;
  exchange_->is_cancelled = true;
  client_.loop_.Wake();
}

bool HttpClient::Call::IsDone() const {
  const MutexLock lock(exchange_->mutex);
  return exchange_->response.has_value();
}

absl::StatusOr<std::shared_ptr<const HttpResponse>> HttpClient::Call::Await() const {
  Exchange& exchange = *exchange_;
  const std::stop_token& stop = StopScope::current();
  const std::stop_callback wake(stop, [&exchange] {
    const MutexLock lock(exchange.mutex);
    exchange.changed.notify_all();
  });
  MutexLock lock(exchange.mutex);
  while (!exchange.response && !stop.stop_requested()) lock.Wait(exchange.changed);
  if (!exchange.response) return absl::CancelledError();
  TS_RETURN_IF_ERROR(exchange.response->status());
  return std::shared_ptr<const HttpResponse>(exchange_, &**exchange.response);
}

HttpClient::HttpClient(HttpSettings settings, RequestCounts& counts)
    : settings_(std::move(settings)),
      counts_(counts),
      loop_(kMaxRunning),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

HttpClient::~HttpClient() {
  thread_.request_stop();
  loop_.Wake();
  thread_.join();
  while (!running_.empty()) Remove(running_.begin()->first);
}

HttpClient::Call HttpClient::Start(absl::StatusOr<HttpRequest> request) {
  auto exchange = std::make_shared<Exchange>();
  if (StopScope::current().stop_requested()) request = absl::CancelledError();
  if (request.ok()) {
    exchange->request = *std::move(request);
    const MutexLock lock(mutex_);
    waiting_.push_back(exchange);
    if (waiting_.size() == 1) loop_.Wake();
  } else {
    const MutexLock lock(exchange->mutex);
    exchange->response = request.status();
  }
  return {*this, std::move(exchange)};
}

void HttpClient::Run(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "http");
  constexpr Clock::duration kIdleTime = std::chrono::seconds(5);
  for (Clock::time_point last_busy; !stop.stop_requested();) {
    EndAttempts();
    BeginAttempts();
    const Clock::time_point now = Clock::now();
    if (!running_.empty()) last_busy = now;
    if (now - last_busy >= kIdleTime) settings_.bodies.DropIdle();
    loop_.Turn(resting_.empty() ? now + kIdleTime
                                : std::min(now + kIdleTime, resting_.begin()->first));
  }
}

void HttpClient::BeginAttempts() {
  MutexLock lock(mutex_);
  while (!resting_.empty() && resting_.begin()->first <= Clock::now())
    waiting_.push_front(std::move(resting_.extract(resting_.begin()).mapped()));
  while (!waiting_.empty() && running_.size() < kMaxRunning) {
    std::shared_ptr<Exchange> exchange = std::move(waiting_.front());
    waiting_.pop_front();
    if (exchange->is_cancelled) continue;
    if (!exchange->request.is_redirected && Clock::now() < paused_until_) {
      resting_.emplace(paused_until_, std::move(exchange));
      continue;
    }
    lock.Unlock();
    if (lacks_suffixes_) exchange->AskForSizeFirst();
    ++counts_.requests;
    ++counts_.under_way;
    if (std::exchange(exchange->is_repeated, false)) ++counts_.retries;
    auto attempt = std::make_unique<HttpAttempt>(exchange->request, settings_);
    CURL* handle = attempt->handle();
    running_[handle] = {std::move(exchange), std::move(attempt)};
    curl_multi_add_handle(loop_.multi(), handle);
    lock.Lock();
  }
}

void HttpClient::EndAttempts() {
  int left = 0;
  while (const CURLMsg* message = curl_multi_info_read(loop_.multi(), &left)) {
    const CURLcode code = message->data.result;
    auto [exchange, attempt] = Remove(message->easy_handle);
    Conclude(std::move(exchange), std::move(*attempt).Finish(code));
  }
  for (auto next = running_.begin(); next != running_.end();) {
    if (const auto& [handle, running] = *next++; running.exchange->is_cancelled) Remove(handle);
  }
}

bool HttpClient::Reword(Exchange& exchange, const HttpAttempt::Outcome& outcome) {
  using enum HttpAttempt::Outcome::Snag;
  if (outcome.snag == kEncoded) return exchange.request.decodes = true;
  if (outcome.snag == kNoSuffixes) {
    exchange.AskForSizeFirst();
    return true;
  }
  if (exchange.wanted_suffix == 0 || !outcome.response.ok() || !outcome.response->is_success())
    return false;
  const int64_t size = outcome.response->file_bytes;
  lacks_suffixes_ |= outcome.response->status == 206;
  exchange.request.portion =
      Portion::Of({size - std::min(std::exchange(exchange.wanted_suffix, 0), size), size});
  return size > 0;
}

// A server that has answered before may be restarting. One that never has is more likely misnamed.
std::optional<absl::Duration> HttpClient::PauseAfter(Exchange& exchange,
                                                     const HttpAttempt::Outcome& outcome) {
  const double jitter = absl::Uniform(absl::BitGen(), 0.5, 1.0);
  if (outcome.response.ok()) down_since_ = absl::InfiniteFuture();
  if (outcome.snag == HttpAttempt::Outcome::Snag::kUnreachable &&
      exchange.request.outlasts_outages) {
    down_since_ = std::min(down_since_, absl::Now());
    exchange.down_since = std::min(exchange.down_since, down_since_);
    if (absl::Now() < exchange.down_since + kTimeoutsOfAnOutage * settings_.timeout)
      return 8 * kFirstBackoff * jitter;
  }
  if (outcome.asked_delay > kMaxAskedDelay) return std::nullopt;
  if (!exchange.request.is_redirected)
    paused_until_ =
        std::max(paused_until_, Clock::now() + absl::ToChronoNanoseconds(outcome.asked_delay));
  if (++exchange.attempts >= outcome.max_attempts) return std::nullopt;
  return std::max(kFirstBackoff * (1 << (exchange.attempts - 1)) * jitter, outcome.asked_delay);
}

void HttpClient::Conclude(std::shared_ptr<Exchange> exchange, HttpAttempt::Outcome outcome) {
  if (Reword(*exchange, outcome)) {
    resting_.emplace(Clock::now(), std::move(exchange));
    return;
  }
  if (const std::optional<absl::Duration> pause = PauseAfter(*exchange, outcome)) {
    exchange->is_repeated = true;
    resting_.emplace(Clock::now() + absl::ToChronoNanoseconds(*pause), std::move(exchange));
    return;
  }
  const MutexLock lock(exchange->mutex);
  exchange->response = std::move(outcome.response);
  exchange->changed.notify_all();
}

HttpClient::Running HttpClient::Remove(CURL* handle) {
  curl_multi_remove_handle(loop_.multi(), handle);
  Running running = std::move(running_.extract(handle).mapped());
  counts_.received_bytes += running.attempt->received_bytes();
  --counts_.under_way;
  return running;
}

}  // namespace tensorslice::remote
