#include "tensorslice/internal/buffer_pool.h"

#include <gtest/gtest.h>

#include <memory>
#include <optional>

#include "support/status.h"

namespace tensorslice::test {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

const std::byte* AddressOfNext(const BufferPool& pool, int64_t bytes) {
  return Must(pool.Acquire(bytes)).bytes.data();
}

TEST(BufferPool, OfOneSizeLendsTheLastBufferToAnyLargeRequest) {
  const BufferPool pool({.buffer_bytes = kMebibyte, .max_idle_bytes = 2 * kMebibyte});
  SharedBytes first = Must(pool.Acquire(kMebibyte));
  SharedBytes second = Must(pool.Acquire(kMebibyte));
  first.owner = nullptr;
  second.owner = nullptr;
  EXPECT_EQ(AddressOfNext(pool, kMebibyte / 8), second.bytes.data());
  EXPECT_NE(AddressOfNext(pool, 100), second.bytes.data());
  EXPECT_EQ(pool.Footprint(kMebibyte / 8), kMebibyte);
  EXPECT_EQ(pool.Footprint(100), 100);
}

TEST(BufferPool, OfManySizesLendsOnlyABufferThatFits) {
  const BufferPool pool({.max_idle_bytes = 8 * kMebibyte});
  const std::byte* const kept = AddressOfNext(pool, kMebibyte);
  EXPECT_NE(AddressOfNext(pool, kMebibyte / 2), kept);
  EXPECT_EQ(AddressOfNext(pool, kMebibyte * 3 / 4), kept);
  EXPECT_NE(AddressOfNext(pool, kMebibyte + 1), kept);
}

TEST(BufferPool, BytesOutliveThePoolAndKeepTheirCompanion) {
  std::optional<BufferPool> pool(BufferPool::Options{.max_idle_bytes = kMebibyte});
  const auto companion = std::make_shared<int>();
  SharedBytes bytes = Must(pool->Acquire(kMebibyte, companion));
  pool.reset();
  bytes.bytes.back() = std::byte{1};
  EXPECT_EQ(companion.use_count(), 2);
  bytes.owner = nullptr;
  EXPECT_EQ(companion.use_count(), 1);
}

}  // namespace
}  // namespace tensorslice::test
