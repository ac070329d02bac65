#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "format/conventions.h"
#include "joins/joins.h"
#include "tensorslice/tensor.h"

namespace tensorslice::server {

// A tensor that lies beside each member, or beside a group above it.
struct Neighbour {
  // `found` is what `member` leads to.
  Stored NameBeside(const Stored& member, const FoundTensor& found) const;

  int levels_up = 1;
  std::string leaf;
};

// Returns the nearest tensor named `leaf` around the first member, unless all members share it.
absl::StatusOr<std::optional<std::pair<Neighbour, FoundTensor>>> FindNeighbour(
    const Joins& joins, std::span<const Stored> members, const FoundTensor& first,
    const std::string& leaf);

// One coordinate of a join's first member, which all members must have too. Thread-safe.
class SharedCoordinate {
 public:
  static absl::StatusOr<SharedCoordinate> Read(Neighbour place, const FoundTensor& tensor,
                                               Caches& caches);

  const Neighbour& place() const { return place_; }

  // Fails, and says where, unless `other` has the same values once both are decoded.
  absl::Status CheckEqual(const FoundTensor& other) const;

 private:
  SharedCoordinate(Neighbour place, Caches& caches) : place_(std::move(place)), caches_(&caches) {}

  absl::Status CompareNumbers(const SharedCoordinate& other) const;
  absl::Status CompareTexts(const SharedCoordinate& other) const;
  absl::Status DiffersAt(int64_t position, const std::string& first,
                         const std::string& other) const;

  Neighbour place_;
  Caches* caches_;
  std::shared_ptr<Ticket> ticket_;
  std::optional<Tensor> stored_;
  std::optional<Decoding> decoding_;
  format::Meaning meaning_;
};

}  // namespace tensorslice::server
