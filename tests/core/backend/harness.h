// What the conformance cases run on. Every back end has a test program that links the cases, and
// defines the last two functions here.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/plan/slice_model.h"
#include "tensorslice/plan.h"

namespace tensorslice::test {

// Zeroed pages between two that fault when touched. Only pages in use take memory.
class GuardedPages {
 public:
  explicit GuardedPages(int64_t min_bytes);
  GuardedPages(const GuardedPages&) = delete;
  GuardedPages& operator=(const GuardedPages&) = delete;
  ~GuardedPages();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> bytes_;
};

SliceCase Case(DataType type, const Shape& shape, std::string_view index,
               AxisOrder order = AxisOrder::kRowMajor);

// Buffers lie against the guard page before them, against the one after them, or at random
// alignments.
enum class Place : uint8_t { kFirst, kLast, kMisaligned };

// Whether `plan` writes exactly `expected` for `range` on `backend`, and nothing around it.
testing::AssertionResult YieldsAt(Place place, const Backend& backend, const Plan& plan,
                                  const Bytes& source, ElementRange range,
                                  std::span<const std::byte> expected, Random& random);

// The same, in every way that the back end under test can run a plan.
testing::AssertionResult Yields(const Plan& plan, const Bytes& source, ElementRange range,
                                std::span<const std::byte> expected, Random& random);

// The back end under test, set to cut even small work into pieces.
const Backend& SplittingBackend();

}  // namespace tensorslice::test
