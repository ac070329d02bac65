// An upload is a .safetensors file with a few marks in its metadata. It has one tensor, or
// *members* under their keys. docs/formats.md specifies the format.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/contents.h"
#include "format/safetensors.h"

namespace tensorslice::format {

inline constexpr std::string_view kUploadSuffix = ".tensor.safetensors";

absl::Status CheckUploadId(std::string_view id);

// Returns what goes in front of the tensor's bytes, in the oldest format that suffices. Fails on
// labels that do not suit the tensor.
absl::StatusOr<std::string> EncodeUploadHeader(const TensorSpec& spec, const std::string& id,
                                               const Labels& labels = {});

// Does the same for members, whose bytes follow each other. Their attributes must all be texts.
absl::StatusOr<std::string> EncodeUploadHeader(std::span<const KeyedSpec> members,
                                               const std::string& id, const Labels& labels);

// The result's upload_id() is empty if the file has one tensor, but no upload made it.
absl::StatusOr<Contents> ReadUpload(const HeaderSource& file);

}  // namespace tensorslice::format
