// Attributes as Python writes JSON, with what a tree has no value for: bare NaN and infinities,
// integers beyond 64 bits, and lone surrogates. A tree keeps each as marked text in a string, and
// EncodeAttributes gives it back as it was written.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/header_source.h"
#include "format/safetensors.h"

namespace tensorslice::format {

// Fails unless `text` is an object. The tree's memory is reserved from `file`.
absl::StatusOr<nlohmann::json> ParseJsonObject(const HeaderSource& file, std::string_view text);

// Returns the text of a string in a tree, or nothing for another value. What the tree has no value
// for is spelled as in JSON.
std::string TextOf(const nlohmann::json& value);

// Both return attributes as Labels has them.
std::optional<std::string> EncodeAttributes(const nlohmann::json& attributes);
std::optional<std::string> EncodeTextAttributes(const Metadata& texts);

}  // namespace tensorslice::format
