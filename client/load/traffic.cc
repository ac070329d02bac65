#include "traffic.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::load {
namespace {

// No answer is sampled while this many checks are open, which bounds the memory that samples take.
constexpr int64_t kMaxOpenChecks = 32;

constexpr int64_t kWidestElement = 16;

// Returns the first difference between the two as text, or an empty string if there is none.
std::string Difference(const AnswerSample& got, const AnswerSample& expected) {
  for (size_t i = 0; i < expected.results.size(); ++i) {
    if (got.results[i] == expected.results[i]) continue;
    return absl::StrFormat("result %d is %s instead of %s", i, got.results[i].ToString(),
                           expected.results[i].ToString());
  }
  const auto [wrong, right] = std::ranges::mismatch(got.bytes, expected.bytes);
  if (wrong == got.bytes.end()) return "";
  return absl::StrFormat("byte %d is 0x%02x instead of 0x%02x",
                         got.offset + (wrong - got.bytes.begin()), std::to_integer<int>(*wrong),
                         std::to_integer<int>(*right));
}

}  // namespace

struct Traffic::Request {
  int64_t turn = 0;
  uint64_t contents_seed = 0;
  uint64_t stretch_seed = 0;
  Answer answer;
  std::optional<AnswerSample> sample;
  std::function<void(const Answer&)> after_check;  // Set if the answer waits for its check.
};

Traffic::Traffic(const Options& options, std::vector<WeightedWorkload> mix,
                 std::span<const Client> control, std::stop_token stop)
    : options_(options),
      call_options_{.timeout = options.timeout, .stop = std::move(stop)},
      mix_(std::move(mix)),
      control_(control),
      turns_(mix_.size()),
      sampled_(mix_.size()),
      checker_([this](const std::stop_token& closing) { CheckAnswers(closing); }) {
  double sum = 0;
  for (const WeightedWorkload& entry : mix_) weight_up_to_.push_back(sum += entry.weight);
  ClientOptions client_options = options.client;
  if (!options.failover) client_options.resume_window = absl::ZeroDuration();
  for (int64_t i = 0; i < options.connections; ++i) {
    for (const std::string& server : options.servers)
      connections_.emplace_back(server, client_options);
  }
}

absl::Status Traffic::Connect(const CallOptions& call_options) const {
  for (const Client& connection : connections_) {
    TS_RETURN_IF_ERROR(connection.CheckHealth(call_options));
  }
  for (const auto& [workload, weight] : mix_) {
    for (size_t server = 0; server < control_.size(); ++server) {
      const auto manifest =
          control_[server].Validate(workload.make(0, server, Random(0)), call_options);
      if (!manifest.ok()) return WithContext(manifest.status(), Quote(workload.name));
    }
  }
  return absl::OkStatus();
}

void Traffic::Send(int64_t number, uint64_t seed, std::function<void(const Answer&)> done) {
  Random random(seed);
  const size_t connection = number % connections_.size();
  const size_t server = connection % control_.size();
  const size_t workload = PickWorkload(random);
  const auto request =
      std::make_shared<Request>(Request{turns_[workload]++, random.Next(), random.Next(),
                                        Answer{.workload = workload, .server = server}});
  if (ClaimCheck(workload, random)) request->sample.emplace();

  auto finish = [this, request, done = std::move(done)](const absl::StatusOr<Manifest>& outcome) {
    request->answer.status = outcome.status();
    if (request->sample) {
      const MutexLock lock(mutex_);
      changed_.notify_all();
      if (outcome.ok()) {
        to_check_.push_back(request);
      } else {
        --open_checks_;
      }
      if (outcome.ok() && options_.await_checks) {
        request->after_check = done;
        return;
      }
    }
    done(request->answer);
  };
  connections_[connection].StreamAsync(
      mix_[workload].workload.make(request->turn, server, Random(request->contents_seed)),
      ReceiverFor(*request), call_options_, std::move(finish));
}

size_t Traffic::PickWorkload(Random& random) const {
  const double point = random.Fraction() * weight_up_to_.back();
  return std::ranges::lower_bound(weight_up_to_, point) - weight_up_to_.begin();
}

// Each workload's first answer is checked too, so that a short run checks something.
bool Traffic::ClaimCheck(size_t workload, Random& random) {
  if (options_.checked_share == 0) return false;
  const bool drawn = random.Fraction() < options_.checked_share;
  const MutexLock lock(mutex_);
  if (!drawn && sampled_[workload]) return false;
  if (open_checks_ == kMaxOpenChecks) {
    checks_.skipped += drawn ? 1 : 0;
    return false;
  }
  sampled_[workload] = true;
  ++open_checks_;
  return true;
}

Receiver Traffic::ReceiverFor(Request& request) {
  Receiver receiver;
  receiver.on_chunk = [&request](const Chunk& chunk) {
    Answer& answer = request.answer;
    if (!answer.first_chunk_at) answer.first_chunk_at = Clock::Real().Now();
    if (request.sample) request.sample->CopyOverlap(answer.bytes, chunk.bytes);
    answer.bytes += std::ssize(chunk.bytes);
    return absl::OkStatus();
  };
  if (!request.sample) return receiver;
  receiver.on_manifest = [&request](const Manifest& manifest) -> absl::Status {
    TS_ASSIGN_OR_RETURN(const int64_t total, manifest.ByteCount());
    // The answer is cut into equal stretches, so that its ends are checked as often as its middle.
    static_assert(kMaxCheckedBytes % kWidestElement == 0, "a stretch holds whole elements");
    const int64_t stretches = std::max<int64_t>(total - 1, 0) / kMaxCheckedBytes + 1;
    const int64_t offset = Random(request.stretch_seed).Below(stretches) * kMaxCheckedBytes;
    *request.sample = {manifest.results, offset,
                       std::vector<std::byte>(std::min(total - offset, kMaxCheckedBytes))};
    return absl::OkStatus();
  };
  return receiver;
}

void Traffic::CheckAnswers(const std::stop_token& closing) {
  const std::stop_callback wake_on_closing(closing, [this] {
    const MutexLock lock(mutex_);
    changed_.notify_all();
  });
  MutexLock lock(mutex_);
  while (true) {
    while (to_check_.empty() && !closing.stop_requested()) lock.Wait(changed_);
    if (to_check_.empty()) return;
    std::shared_ptr<const Request> request = std::move(to_check_.front());
    to_check_.pop_front();
    lock.Unlock();
    const absl::StatusOr<std::string> mismatch = FindMismatch(*request);
    lock.Lock();
    std::deque<std::shared_ptr<const Request>> finished;
    if (mismatch.ok()) {
      ++checks_.checked;
      if (!mismatch->empty() && checks_.wrong++ == 0) checks_.first_wrong = *mismatch;
    } else if (!call_options_.stop.stop_requested() && checks_.undecided++ == 0) {
      checks_.first_undecided = std::string(mismatch.status().message());
    }
    // Against a server that hangs, the checks that wait would each take a timeout in turn.
    if (absl::IsDeadlineExceeded(mismatch.status())) finished.swap(to_check_);
    checks_.undecided += std::ssize(finished);
    finished.push_front(std::move(request));
    open_checks_ -= std::ssize(finished);
    assert(open_checks_ >= 0);
    changed_.notify_all();
    lock.Unlock();
    for (; !finished.empty(); finished.pop_front()) {
      if (const Request& one = *finished.front(); one.after_check) one.after_check(one.answer);
    }
    lock.Lock();
  }
}

absl::StatusOr<std::string> Traffic::FindMismatch(const Request& request) const {
  const size_t server = request.answer.server;
  const Workload& workload = mix_[request.answer.workload].workload;
  TS_ASSIGN_OR_RETURN(
      const AnswerSample expected,
      workload.expect(workload.make(request.turn, server, Random(request.contents_seed)),
                      *request.sample, control_[server], call_options_));
  std::string difference = Difference(*request.sample, expected);
  if (difference.empty()) return difference;
  return absl::StrFormat("%s from %s: %s", Quote(workload.name), Quote(options_.servers[server]),
                         difference);
}

Checks Traffic::AwaitChecks() {
  MutexLock lock(mutex_);
  while (open_checks_ != 0) lock.Wait(changed_);
  return checks_;
}

}  // namespace tensorslice::load
