#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace tensorslice::server {

// Fails unless a GET of `path` at `address` is answered with 200 in time.
absl::Status ProbeHttp(const std::string& address, std::string_view path, absl::Duration timeout);

}  // namespace tensorslice::server
