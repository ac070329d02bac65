#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"

namespace tensorslice::load {

// Counts durations in buckets that are at most 1/128 of their value wide. All histograms have the
// same buckets, so merging loses nothing.
class Histogram {
 public:
  void Record(absl::Duration value) {
    const auto nanoseconds =
        static_cast<uint64_t>(std::max<int64_t>(absl::ToInt64Nanoseconds(value), 0));
    const size_t bucket = BucketOf(nanoseconds);
    if (bucket >= counts_.size()) counts_.resize(bucket + 1);
    ++counts_[bucket];
    ++count_;
    max_ = std::max(max_, nanoseconds);
  }

  void Merge(const Histogram& other) {
    counts_.resize(std::max(counts_.size(), other.counts_.size()));
    for (size_t i = 0; i < other.counts_.size(); ++i) counts_[i] += other.counts_[i];
    count_ += other.count_;
    max_ = std::max(max_, other.max_);
  }

  int64_t count() const { return count_; }

  // Returns the value that `percent` of the values do not exceed. It is rounded up to the end of
  // its bucket, so it is never too low, and the 100th is the exact maximum. Returns zero if nothing
  // was recorded.
  absl::Duration Percentile(double percent) const {
    const double rank = std::ceil(percent / 100 * static_cast<double>(count_) - kRoundingSlack);
    int64_t left = std::max<int64_t>(static_cast<int64_t>(rank), 1);
    for (size_t bucket = 0; bucket < counts_.size(); ++bucket) {
      left -= counts_[bucket];
      if (left <= 0) return absl::Nanoseconds(std::min(LastOf(bucket), max_));
    }
    return absl::Nanoseconds(max_);
  }

  // Returns Percentile(percent) if that is more than a guess: the maximum, or a percentile that
  // some value lies beyond. So a p99 takes 100 values, and a p99.99 takes 10,000.
  std::optional<absl::Duration> SupportedPercentile(double percent) const {
    const double beyond = static_cast<double>(count_) * (100 - percent) / 100;
    if (count_ == 0 || (percent < 100 && beyond < 1 - kRoundingSlack)) return std::nullopt;
    return Percentile(percent);
  }

 private:
  static constexpr double kRoundingSlack = 1e-6;  // 99.9% of 1,000 is 999, though not in binary.

  // Values keep their leading one and this many bits after it.
  static constexpr unsigned kFractionBits = 7;

  static size_t BucketOf(uint64_t value) {
    const uint64_t dropped_bits = std::bit_width(value >> (kFractionBits + 1));
    return (dropped_bits << kFractionBits) + (value >> dropped_bits);
  }

  static uint64_t LastOf(size_t bucket) {
    const uint64_t dropped_bits = std::max<size_t>(bucket >> kFractionBits, 1) - 1;
    return ((bucket - (dropped_bits << kFractionBits) + 1) << dropped_bits) - 1;
  }

  std::vector<int64_t> counts_;
  int64_t count_ = 0;
  uint64_t max_ = 0;
};

}  // namespace tensorslice::load
