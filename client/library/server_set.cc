#include "server_set.h"

#include <utility>

#include "tensorslice/internal/text.h"

namespace tensorslice::client {

ServerSet::ServerSet(const std::string& address, const ClientOptions& options)
    : description_(Quote(address)), options_(options) {
  auto addresses = ParseAddresses(address, options.tls.has_value());
  status_ = addresses.status();
  if (options.stripes < 1 || options.stripes > ClientOptions::kMaxStripes) {
    status_ = absl::InvalidArgumentError(absl::StrFormat(
        "stripes must be from 1 to %d, not %d", ClientOptions::kMaxStripes, options.stripes));
  }
  if (status_.ok()) addresses_ = *std::move(addresses);
  for (const Address& one : addresses_) {
    if (!one.port_is_assumed) continue;
    absl::StrAppendFormat(&description_, " (no port was given, so %s was tried)",
                          Escape(one.target));
  }
}

}  // namespace tensorslice::client
