#include "http/site_rules.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

bool IsListed(const std::vector<std::string>& list, const std::string& name) {
  return std::ranges::any_of(list, [&](const std::string& entry) {
    return entry == "*" || absl::EqualsIgnoreCase(entry, name);
  });
}

bool IsAddress(const std::string& host) {
  in6_addr address{};
  if (!host.starts_with('[')) return inet_pton(AF_INET, host.c_str(), &address) == 1;
  return inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &address) == 1;
}

}  // namespace

absl::Status SiteRules::CheckHost(const HttpExchange& exchange) const {
  const std::string_view with_port = exchange.Header("Host");
  const std::string host(with_port.ends_with(']') ? with_port
                                                  : with_port.substr(0, with_port.rfind(':')));
  if (IsAddress(host) || absl::EqualsIgnoreCase(host, "localhost") || IsListed(hosts_, host))
    return absl::OkStatus();
  return Error(ErrorReason::kAccessDenied,
               "this server does not answer to the name %s; see --http-host", Quote(host));
}

bool SiteRules::HasListedOrigin(const HttpExchange& exchange) const {
  const std::string origin(exchange.Header("Origin"));
  return !origin.empty() && IsListed(origins_, origin);
}

absl::Status SiteRules::CheckOrigin(const HttpExchange& exchange) const {
  const std::string_view site = exchange.Header("Sec-Fetch-Site");
  const std::string_view origin = exchange.Header("Origin");
  const bool is_foreign = site.empty() ? !origin.empty() : site != "same-origin" && site != "none";
  if (!is_foreign || exchange.Header("Sec-Fetch-Dest") == "document" || HasListedOrigin(exchange))
    return absl::OkStatus();
  return Error(ErrorReason::kAccessDenied,
               "pages of %s may not read from this server; see --http-origin",
               origin.empty() ? "other sites" : Quote(origin));
}

void SiteRules::AddHeaders(const HttpExchange& exchange, HttpHead& head) const {
  head.Add("X-Content-Type-Options", "nosniff");
  head.Add("Cross-Origin-Resource-Policy", "same-origin");
  head.Add(
      "Content-Security-Policy",
      "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'");
  if (!origins_.empty()) head.Add("Vary", "Origin");
  if (!HasListedOrigin(exchange)) return;
  head.Add("Access-Control-Allow-Origin", std::string(exchange.Header("Origin")));
  head.Add("Access-Control-Expose-Headers", "Content-Range, ETag, Retry-After");
  if (exchange.Method() != "OPTIONS") return;
  head.Add("Access-Control-Allow-Headers",
           "Authorization, If-None-Match, If-Range, Range, Traceparent, X-Request-Id");
  head.Add("Access-Control-Allow-Private-Network", "true");
  head.Add("Access-Control-Max-Age", "600");
}

}  // namespace tensorslice::server
