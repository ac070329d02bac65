#include "budget/admission.h"

#include <gmock/gmock.h>

#include <atomic>
#include <optional>
#include <random>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "server/stall_watch.h"
#include "support/status.h"

namespace tensorslice::server {
namespace {

using test::Fails;
using test::IsOk;

constexpr int64_t kMebibyte = 1 << 20;

class AdmissionTest : public testing::Test {
 protected:
  struct Caller {
    std::shared_ptr<Admission::Ticket> ticket;
    std::optional<absl::Status> answer;
    std::stop_source stop;
  };

  Caller& Ask(int64_t bytes, absl::Time deadline = absl::InfiniteFuture()) {
    Caller& caller = callers_.emplace_back(Caller{admission_->Issue()});
    admission_->Await({caller.ticket, bytes, deadline, caller.stop.get_token(),
                       [this] { return backlog_; },
                       [&caller](const absl::Status& answer) { caller.answer = answer; }});
    return caller;
  }

  void TearDown() override { admission_->ReviewQueue(absl::InfiniteFuture()); }

  absl::Duration backlog_;
  const std::shared_ptr<Admission> admission_ =
      std::make_shared<Admission>(AdmissionLimits{8 * kMebibyte, 3, absl::Hours(1)});
  std::deque<Caller> callers_;
};

TEST_F(AdmissionTest, WaitersGoInOrderAndOnlySmallOnesPass) {
  Caller& first = Ask(6 * kMebibyte);
  const Caller& large = Ask(5 * kMebibyte);
  const Caller& would_fit = Ask(kMebibyte);
  EXPECT_TRUE(IsOk(Ask(Admission::kSmallBytes).answer.value()));
  EXPECT_FALSE(large.answer || would_fit.answer);
  first.ticket.reset();
  EXPECT_TRUE(large.answer && large.answer->ok() && would_fit.answer && would_fit.answer->ok());
}

TEST_F(AdmissionTest, TheLastEighthIsForSmallTickets) {
  EXPECT_TRUE(Fails(Ask(7 * kMebibyte + 1).answer.value(), ErrorReason::kLimitExceeded));
  EXPECT_TRUE(IsOk(Ask(7 * kMebibyte).answer.value()));
  const auto ticket = admission_->Issue();
  EXPECT_TRUE(IsOk(ticket->Reserve({.memory_bytes = Admission::kSmallBytes})));
  const absl::Status refusal = ticket->Reserve({.memory_bytes = 1});
  EXPECT_TRUE(Fails(refusal, ErrorReason::kOverloaded));
  EXPECT_TRUE(DetailsOf(refusal).retry_delay.has_value());
}

TEST_F(AdmissionTest, TheQueueIsBoundedInLengthAndInTime) {
  backlog_ = absl::Milliseconds(100);
  const absl::Time now = absl::Now();
  const Caller& hurried = Ask(1, now + absl::Minutes(10));
  Caller& cancelled = Ask(1);
  const Caller& patient = Ask(1);
  EXPECT_TRUE(Fails(Ask(1).answer.value(), ErrorReason::kOverloaded, "full"));

  cancelled.stop.request_stop();
  admission_->ReviewQueue(now + absl::Minutes(4));
  EXPECT_TRUE(absl::IsCancelled(cancelled.answer.value()));
  EXPECT_FALSE(hurried.answer);
  admission_->ReviewQueue(now + absl::Minutes(6));
  EXPECT_TRUE(Fails(hurried.answer.value(), ErrorReason::kOverloaded));
  EXPECT_FALSE(patient.answer);
  backlog_ = absl::ZeroDuration();
  admission_->ReviewQueue(now);
  EXPECT_TRUE(IsOk(patient.answer.value()));
}

TEST_F(AdmissionTest, APatientCallJoinsAModerateBacklogInTheEnd) {
  for (const int milliseconds : {100, 1000}) {
    backlog_ = absl::Milliseconds(milliseconds);
    const Caller& caller = Ask(1);
    EXPECT_FALSE(caller.answer);
    admission_->ReviewQueue(absl::Now() + absl::Hours(2));
    EXPECT_EQ(caller.answer.value().ok(), milliseconds == 100);
  }
}

TEST_F(AdmissionTest, ThreadsNeverHoldMoreThanTheLimitAndEachGetsOneAnswer) {
  std::atomic<int64_t> held = 0;
  std::atomic<int> admitted = 0;
  const auto call = [&](int64_t bytes) {
    const auto ticket = admission_->Issue();
    const auto answers = std::make_shared<std::atomic<int>>(0);
    admission_->Await(
        {.ticket = ticket,
         .bytes = bytes,
         .backlog = absl::ZeroDuration,
         .done = [answers](const absl::Status& answer) { *answers += answer.ok() ? 1 : 10; }});
    while (*answers == 0) std::this_thread::yield();
    ASSERT_THAT(answers->load(), testing::AnyOf(1, 10));
    if (*answers == 10) return;
    ++admitted;
    EXPECT_LE(held += bytes, 8 * kMebibyte);
    std::this_thread::yield();
    held -= bytes;
  };
  std::vector<std::jthread> threads(6);
  for (int seed = 0; seed < 6; ++seed) {
    threads[seed] = std::jthread([&call, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 200; ++i) call(static_cast<int64_t>(random() % (4 * kMebibyte)));
    });
  }
  threads.clear();
  EXPECT_GE(admitted, 3);
  EXPECT_EQ(admission_->usage().memory_bytes, 0);
}

TEST(StallWatch, TimesEachWaitOnItsOwn) {
  StallWatch watch(2);
  int stalls = 0;
  StallWatch::Timer timer(watch, [&] { ++stalls; });
  for (const int ticks : {2, 2, 3, 0, 9}) {
    const int before = stalls;
    timer.Start();
    for (int i = 0; i < ticks; ++i) watch.Tick();
    EXPECT_EQ(timer.Stop(), ticks <= 2);
    watch.Tick();
    EXPECT_EQ(stalls - before, ticks <= 2 ? 0 : 1);
  }
}

TEST(StallWatch, AWaitEndsOrStallsButNeverBoth) {
  constexpr int kWaits = 2000;
  StallWatch watch(0);
  std::atomic<int> outcomes = 0;
  const std::jthread ticker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      watch.Tick();
      std::this_thread::yield();
    }
  });
  for (int i = 0; i < kWaits; ++i) {
    StallWatch::Timer timer(watch, [&] { ++outcomes; });
    timer.Start();
    if (i % 64 == 0) std::this_thread::yield();
    if (timer.Stop()) ++outcomes;
  }
  EXPECT_EQ(outcomes, kWaits);
}

}  // namespace
}  // namespace tensorslice::server
