#include "budget/cache.h"

#include <gmock/gmock.h>

#include <atomic>
#include <latch>
#include <optional>
#include <thread>
#include <vector>

#include "support/status.h"

namespace tensorslice::server {
namespace {

class CacheTest : public testing::Test {
 protected:
  static constexpr int64_t kMiB = 1 << 20;

  // The value is its size, and counts how often one is made.
  absl::StatusOr<std::shared_ptr<const int64_t>> Get(const std::string& key, int64_t mebibytes) {
    return cache_.Get<int64_t>(
        key, [&](const int64_t& kept) { return kept == mebibytes; },
        [&](const Cache::Reserve& reserve) -> absl::StatusOr<int64_t> {
          ++made_;
          absl::SleepFor(absl::Milliseconds(5));
          TS_RETURN_IF_ERROR(reserve(mebibytes * kMiB));
          return mebibytes;
        });
  }

  int64_t CachedMebibytes() const { return admission_->usage().cached_bytes / kMiB; }

  const std::shared_ptr<Admission> admission_ =
      std::make_shared<Admission>(AdmissionLimits{80 * kMiB});
  Cache cache_{admission_, admission_->limits().memory_bytes / 2};
  std::atomic<int> made_ = 0;
};

TEST_F(CacheTest, CallersThatComeTogetherMakeAValueOnce) {
  std::latch start(8);
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      start.arrive_and_wait();
      EXPECT_EQ(*test::Must(Get("a", 60)), 60);
    });
  }
  callers.clear();
  EXPECT_EQ(made_, 1);
  EXPECT_EQ(*test::Must(Get("a", 50)), 50) << "the stale value must make room first";
  EXPECT_EQ(CachedMebibytes(), 50);
}

TEST_F(CacheTest, ItKeepsTheMostRecentWithinHalfTheLimit) {
  for (const char* key : {"a", "b", "a", "c", "a"}) ASSERT_TRUE(test::IsOk(Get(key, 15)));
  EXPECT_EQ(made_, 3);
  EXPECT_EQ(CachedMebibytes(), 30);
  EXPECT_TRUE(test::Fails(Get("d", 71), ErrorReason::kLimitExceeded, "--memory-limit"));
  EXPECT_EQ(CachedMebibytes(), 30);
}

TEST_F(CacheTest, CallsNeverWaitForValuesThatOnlyTheyUse) {
  const auto in_use = test::Must(Get("a", 30));
  const auto first = admission_->Issue();
  auto second = admission_->Issue();
  ASSERT_TRUE(test::IsOk(first->Reserve({.memory_bytes = kMiB})));
  EXPECT_TRUE(test::Fails(first->Reserve({.memory_bytes = 60 * kMiB}), ErrorReason::kLimitExceeded,
                          "the call needs 91.0 MiB"));
  const auto await = [&](std::shared_ptr<Ticket> ticket, int64_t bytes, absl::Status& answer) {
    admission_->Await({.ticket = std::move(ticket),
                       .bytes = bytes,
                       .backlog = absl::ZeroDuration,
                       .done = [&answer](const absl::Status& status) { answer = status; }});
  };
  absl::Status first_answer = absl::UnknownError("it waits");
  absl::Status second_answer = first_answer;
  await(first, 60 * kMiB, first_answer);
  EXPECT_TRUE(test::Fails(first_answer, ErrorReason::kLimitExceeded));

  ASSERT_TRUE(test::IsOk(second->Reserve({.memory_bytes = 20 * kMiB})));
  await(first, 30 * kMiB, first_answer);
  await(std::move(second), 30 * kMiB, second_answer);
  EXPECT_TRUE(test::Fails(second_answer, ErrorReason::kOverloaded, "earlier calls"));
  EXPECT_TRUE(test::IsOk(first_answer));
}

TEST_F(CacheTest, CallsTakeItsRoomButAValueInUseStillCounts) {
  auto in_use = test::Must(Get("a", 30));
  auto user = admission_->Issue();
  ASSERT_TRUE(test::IsOk(user->Reserve({.memory_bytes = 1})));
  EXPECT_TRUE(test::Fails(admission_->Issue()->Reserve({.memory_bytes = 60 * kMiB}),
                          ErrorReason::kOverloaded));
  user.reset();
  in_use.reset();
  ASSERT_TRUE(test::IsOk(Get("a", 30)));
  EXPECT_TRUE(test::IsOk(admission_->Issue()->Reserve({.memory_bytes = 60 * kMiB})));

  ASSERT_TRUE(test::IsOk(Get("a", 30)));
  std::optional<absl::Status> answer;
  admission_->Await({.ticket = admission_->Issue(),
                     .bytes = 60 * kMiB,
                     .backlog = absl::ZeroDuration,
                     .done = [&](const absl::Status& status) { answer = status; }});
  EXPECT_EQ(answer, absl::OkStatus());
  EXPECT_EQ(admission_->usage().memory_bytes, 0);
}

}  // namespace
}  // namespace tensorslice::server
