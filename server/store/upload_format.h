// An upload is a .safetensors file with one tensor and a few marks in its metadata.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/safetensors.h"

namespace tensorslice::server {

struct UploadHeader {
  format::StoredTensor tensor;
  std::string id;  // Empty if the file has an upload's suffix but no upload made it.
};

absl::Status CheckUploadId(std::string_view id);

// What goes in front of the tensor's bytes.
absl::StatusOr<std::string> EncodeUploadHeader(const TensorSpec& spec, const std::string& id);

absl::StatusOr<UploadHeader> ParseUpload(const format::HeaderSource& file);

}  // namespace tensorslice::server
