// What the CF conventions make of a tensor's attributes: how its numbers are packed, what they
// measure, and which other tensors are its coordinates.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "format/stored_tensor.h"
#include "tensorslice/decoding.h"

namespace tensorslice::format {

// Writers also put a number in a text. In Zarr 3, xarray writes a fill value as a double in base64.
std::optional<double> NumberInText(const std::string& text);

// Returns no value if the elements are what they stand for. Fails if an attribute makes no sense.
absl::StatusOr<std::optional<Decoding>> DecodingOf(const StoredTensor& tensor);

// Each is empty if its attribute is missing.
struct Meaning {
  std::string units;
  std::string calendar;
  std::string bounds;  // Names a tensor that takes this one's units and calendar, if it has none.
  std::vector<std::string> coordinates;
};

absl::StatusOr<Meaning> MeaningOf(const StoredTensor& tensor);

// Returns the labels of the decoded tensor, which lack the attributes that DecodingOf has read.
absl::StatusOr<Labels> LabelsOnceDecoded(Labels labels);

}  // namespace tensorslice::format
