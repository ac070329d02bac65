// .safetensors files: a 64-bit length, a JSON object that places each tensor, then their bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/contents.h"

namespace tensorslice::format {

// The safetensors library's own limit. A sharded checkpoint's index has the same.
inline constexpr int64_t kMaxSafetensorsHeaderBytes = 100'000'000;

using Metadata = std::map<std::string, std::string, std::less<>>;

// Whether a file that starts so has JSON after the length, which white space may precede.
bool LooksLikeSafetensors(std::string_view start);

// Fails if the header as a whole is damaged, or the file ends before its last tensor does. A tensor
// that cannot be read, say for its type, leaves the others usable.
absl::StatusOr<Contents> ReadSafetensors(const HeaderSource& file);

// Does what ReadSafetensors does, and adds the header's "__metadata__" to `metadata`.
absl::StatusOr<Contents> ReadSafetensorsAndMetadata(const HeaderSource& file, Metadata& metadata);

// Returns what goes in front of the bytes of a file's only tensor. Fails on a type that it lacks.
absl::StatusOr<std::string> EncodeSafetensorsHeader(std::string_view key, const TensorSpec& spec,
                                                    const Metadata& metadata = {});

struct KeyedSpec {
  std::string key;
  TensorSpec spec;
};

// Does the same for tensors whose bytes follow each other.
absl::StatusOr<std::string> EncodeSafetensorsHeader(std::span<const KeyedSpec> tensors,
                                                    const Metadata& metadata = {});

}  // namespace tensorslice::format
