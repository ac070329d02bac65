// The %NN escapes of URLs.
#pragma once

#include <string>
#include <string_view>

namespace tensorslice {

// Returns `text` with every byte but letters, digits and "-._~" as %NN.
std::string PercentEncoded(std::string_view text);

// Returns `text` with each %NN as its byte. Any other '%' stays, and so does '+'.
std::string PercentDecoded(std::string_view text);

// Like PercentDecoded, but '+' is a space, as in a form or a query.
std::string FormDecoded(std::string text);

}  // namespace tensorslice
