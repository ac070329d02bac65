// An upload is a .safetensors file with one tensor and a few marks in its metadata. docs/store.md
// specifies the format.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

inline constexpr std::string_view kUploadSuffix = ".tensor.safetensors";

absl::Status CheckUploadId(std::string_view id);

// Returns what goes in front of the tensor's bytes, in the oldest format that suffices. Fails on
// labels that do not suit the tensor.
absl::StatusOr<std::string> EncodeUploadHeader(const TensorSpec& spec, const std::string& id,
                                               const Labels& labels = {});

// The result's upload_id() is empty if the file has one tensor, but no upload made it.
absl::StatusOr<Contents> ReadUpload(const HeaderSource& file);

}  // namespace tensorslice::format
