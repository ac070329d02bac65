#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "catalog/catalog.h"
#include "format/conventions.h"
#include "tensorslice/tensor.h"

namespace tensorslice::server {

// The values of a member's coordinate, in memory that counts against the server's limit.
class Coordinate {
 public:
  static absl::StatusOr<Coordinate> Read(std::string name, const FoundTensor& tensor,
                                         Caches& caches);

  // Fails, and says where, unless `other` has the same values once both are decoded.
  absl::Status CheckEqual(const Coordinate& other) const;

 private:
  explicit Coordinate(std::string name) : name_(std::move(name)) {}

  absl::Status CompareNumbers(const Coordinate& other) const;
  absl::Status CompareTexts(const Coordinate& other) const;
  absl::Status DiffersAt(int64_t position, const std::string& first,
                         const std::string& other) const;

  std::string name_;
  std::shared_ptr<Ticket> ticket_;
  std::optional<Tensor> stored_;
  std::optional<Decoding> decoding_;
  format::Meaning meaning_;
};

}  // namespace tensorslice::server
