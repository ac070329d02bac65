// Runs plans in every way that the back end can, between buffers that tolerate no stray access.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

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

// Those of Highway's targets that the CPU has and that the back end was compiled for.
std::vector<int64_t> InstructionSets();

// Whether `plan` writes exactly `expected` for `range`, and nothing around it, with each
// instruction set. Buffers lie against the guard page before them, against the one after them, and
// at random alignments. The work is done whole, or cut into tiny tasks.
testing::AssertionResult Yields(const Plan& plan, const Bytes& source, ElementRange range,
                                std::span<const std::byte> expected, Random& random);

}  // namespace tensorslice::test
