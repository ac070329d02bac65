// As much of HTTP as a scrape and a probe need: one GET on each connection. prometheus-cpp's own
// server can answer nothing but metrics, so it could not report readiness.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/listener.h"

namespace tensorslice::server {

struct HttpReply {
  int status = 200;
  std::string text;
};

// One thread serves all connections and waits for none, so a silent one delays no other.
class HttpEndpoint {
 public:
  // `answer` gets the path, without its query.
  HttpEndpoint(Listener listener, std::function<HttpReply(std::string_view)> answer);
  ~HttpEndpoint() { listener_.Close(); }

  const std::string& address() const { return listener_.address(); }

 private:
  struct Connection;

  void ServeUntilClosed() const;
  bool Advance(Connection& connection) const;

  const Listener listener_;
  const std::function<HttpReply(std::string_view)> answer_;
  std::jthread thread_;
};

// Fails unless a GET of `path` at `address` is answered with 200 in time.
absl::Status ProbeHttp(const std::string& address, std::string_view path, absl::Duration timeout);

}  // namespace tensorslice::server
