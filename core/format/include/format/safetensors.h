// .safetensors files: a 64-bit length, a JSON object that places each tensor, then their bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/header_source.h"

namespace tensorslice::format {

// The safetensors library's own limit. It applies to a sharded checkpoint's index too.
inline constexpr int64_t kMaxSafetensorsHeaderBytes = 100'000'000;

template <typename Value>
using ByKey = std::map<std::string, Value, std::less<>>;

struct SafetensorsHeader {
  // A tensor that cannot be read, say for its type, has an error that leaves the others usable.
  ByKey<absl::StatusOr<StoredTensor>> tensors;
  ByKey<std::string> metadata;
};

// Whether a file that starts so has JSON after the length, which white space may precede.
bool LooksLikeSafetensors(std::string_view start);

// Fails if the header as a whole is damaged, or the file ends before its last tensor does.
absl::StatusOr<SafetensorsHeader> ParseSafetensors(const HeaderSource& file);

// The weight_map of a .safetensors.index.json: for each key, its shard's path, which is unchecked.
absl::StatusOr<ByKey<std::string>> ParseShardIndex(const HeaderSource& file);

// What goes in front of the bytes of a file's only tensor. Fails on complex128.
absl::StatusOr<std::string> EncodeSafetensorsHeader(std::string_view key, const TensorSpec& spec,
                                                    const ByKey<std::string>& metadata = {});

}  // namespace tensorslice::format
