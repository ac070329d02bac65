// A tensor's attributes are a JSON object as Python writes it, with NaN and the infinities bare.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tensorslice::format {

// Fails unless the text is empty or such an object, within kMaxAttributeBytes.
absl::Status CheckAttributes(std::string_view attributes);

// Returns strict JSON, in which those words have become strings, and lone surrogates U+FFFD.
std::string QuoteBareWords(std::string_view attributes);

// Returns `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string QuoteJson(std::string_view text);

}  // namespace tensorslice::format
