// Attributes as JSON, in which Python writes NaN and the infinities bare.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "format/header_source.h"

namespace tensorslice::format {

// In a tree, a bare word such as NaN is a string of a NUL and that word.
inline constexpr char kBareWordMark = '\0';

// Fails unless `text` is an object. The tree's memory is reserved from `file`.
absl::StatusOr<nlohmann::json> ParseJsonObject(const HeaderSource& file, std::string_view text);

// Returns them as Labels has them.
std::optional<std::string> EncodeAttributes(const nlohmann::json& attributes);

}  // namespace tensorslice::format
