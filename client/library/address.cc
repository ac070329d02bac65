#include "address.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::client {
namespace {

struct Scheme {
  const char* prefix;
  bool uses_tls;
  int port;
};

constexpr std::string_view kLocalPrefix = "local:";

// A host may be called "local" too.
bool IsLocal(std::string_view text) {
  if (!text.starts_with(kLocalPrefix)) return false;
  const std::string_view rest = text.substr(kLocalPrefix.size());
  return !std::ranges::all_of(rest.substr(0, rest.find(',')), absl::ascii_isdigit);
}

// A host without a port or a scheme gets gRPC's own default port.
constexpr int kBareHostPort = 443;

constexpr auto kSchemes = std::to_array<Scheme>({
    {"http://", false, 80},
    {"https://", true, 443},
    {"grpc://", false, 50051},
    {"grpcs://", true, 443},
});

absl::Status InvalidAddress(std::string_view address, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrFormat("the address %s %s", Quote(address), why));
}

absl::StatusOr<Address> ParseAddress(const std::string& text, bool wants_tls) {
  if (IsLocal(text)) return InvalidAddress(text, "is local, and so cannot be one of several");
  Address address{text, wants_tls};
  int default_port = kBareHostPort;
  const auto* scheme = std::ranges::find_if(kSchemes, [&](const Scheme& candidate) {
    return absl::StartsWithIgnoreCase(text, candidate.prefix);
  });
  if (scheme != kSchemes.end()) {
    std::string host = text.substr(std::string_view(scheme->prefix).size());
    if (host.ends_with('/')) host.pop_back();
    if (host.empty() || host.find_first_of("/?#@") != std::string::npos) {
      return InvalidAddress(text,
                            "must have a host, perhaps a port, and nothing else after its scheme");
    }
    if (wants_tls && !scheme->uses_tls) {
      return InvalidAddress(text,
                            "says no TLS, and the options ask for TLS; use https:// or grpcs://");
    }
    address = {std::move(host), scheme->uses_tls};
    default_port = scheme->port;
  }
  if (address.target.find(':') == std::string::npos ||
      (address.target.starts_with('[') && address.target.ends_with(']'))) {
    address.port_is_assumed = true;
    absl::StrAppendFormat(&address.target, ":%d", default_port);
  }
  return address;
}

}  // namespace

absl::StatusOr<std::vector<Address>> ParseAddresses(const std::string& list, bool wants_tls) {
  // These two are gRPC's own forms of list.
  if (list.starts_with("ipv4:") || list.starts_with("ipv6:")) {
    return std::vector{Address{list, wants_tls}};
  }
  if (const std::string text(absl::StripAsciiWhitespace(list)); IsLocal(text)) {
    if (wants_tls)
      return InvalidAddress(text, "is local, and has no TLS; leave the TLS options out");
    return std::vector{Address{.target = text.substr(kLocalPrefix.size()), .is_local = true}};
  }
  std::vector<Address> addresses;
  for (const auto text : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    TS_ASSIGN_OR_RETURN(addresses.emplace_back(),
                        ParseAddress(std::string(absl::StripAsciiWhitespace(text)), wants_tls));
  }
  if (addresses.empty())
    return InvalidAddress(list, "is not HOST:PORT, a URL, unix:PATH or local:PATH");
  return addresses;
}

}  // namespace tensorslice::client
