#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/layout.h"
#include "tensorslice/steps.h"

namespace tensorslice::cli {

// The elements of a tensor that NumPy shows when it prints it, picked out as the bytes stream past.
// Of a tensor with more than 1000 elements, those are the first and last three along each axis.
class Excerpt {
 public:
  static constexpr int64_t kEdgeLength = 3;

  // The most elements that an excerpt may hold. Only a tensor of rank 9 or more can show so many.
  static constexpr int64_t kMaxElements = int64_t{1} << 22U;

  // Returns an excerpt that has yet to be fed. Fails if it would hold more than kMaxElements.
  static absl::StatusOr<Excerpt> Make(const TensorSpec& whole);

  // Takes the tensor's next bytes, which must be whole elements, and keeps those that are shown.
  void Feed(std::span<const std::byte> bytes);

  // Returns the step that picks the shown elements, or no value if that is all of them. Its result
  // goes to Take, in place of feeding.
  std::optional<IndexStep> Corners() const;
  void Take(std::span<const std::byte> corners) { bytes_.assign(corners.begin(), corners.end()); }

  // These describe the shown elements as a smaller tensor. Its bytes are complete once the whole
  // tensor has been fed.
  const TensorSpec& spec() const { return shown_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Returns whether positions were left out after the first kEdgeLength of `axis`.
  bool HasGap(int axis) const { return shown_.shape()[axis] < whole_.shape()[axis]; }

 private:
  Excerpt(TensorSpec whole, TensorSpec shown);

  // Returns where a shown element lies in the whole tensor.
  int64_t ByteOffsetOf(int64_t shown_element) const;

  TensorSpec whole_;
  TensorSpec shown_;
  int64_t fed_bytes_ = 0;
  std::vector<std::byte> bytes_;
};

}  // namespace tensorslice::cli
