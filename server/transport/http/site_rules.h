// Keeps other sites from reading through a visitor's browser.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "http/server.h"

namespace tensorslice::server {

class SiteRules {
 public:
  // Either list may have "*".
  SiteRules(std::vector<std::string> hosts, std::vector<std::string> origins)
      : hosts_(std::move(hosts)), origins_(std::move(origins)) {}

  // Another site can make its own name lead here, but not an address or "localhost".
  absl::Status CheckHost(const HttpExchange& exchange) const;

  // Another site's page may only link here, unless its origin is listed.
  absl::Status CheckOrigin(const HttpExchange& exchange) const;

  // Adds what tells a browser how to treat the reply.
  void AddHeaders(const HttpExchange& exchange, HttpHead& head) const;

 private:
  bool HasListedOrigin(const HttpExchange& exchange) const;

  const std::vector<std::string> hosts_;
  const std::vector<std::string> origins_;
};

}  // namespace tensorslice::server
