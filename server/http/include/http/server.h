// HTTP/1.1 for requests without a body, on Boost.Beast, which no other module sees.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "http/message.h"
#include "server/acceptor.h"

namespace tensorslice::server {

// One request and its reply. It lasts until the `done` of the last Send has returned, so it must
// get one. Its methods may be called on any thread, and do not block. Its callbacks run on the
// connection's thread, and never from within a method.
class HttpExchange {
 public:
  virtual std::string_view Method() const = 0;
  virtual std::string_view Target() const = 0;
  virtual std::string_view Header(std::string_view name) const = 0;  // Empty if there is none.
  virtual std::string Address() const = 0;

  // Call it before the first Send that has bytes, or is the last.
  virtual void Begin(const HttpHead& head) = 0;

  // Sends a part of the body, unless the method is HEAD. `bytes` must last until `done`, which
  // hears whether the client is still there. One Send may be outstanding at a time.
  virtual void Send(std::span<const std::byte> bytes, bool is_last,
                    std::function<void(bool)> done) = 0;

  // Breaks the connection, so that the client cannot take a part of the body for all of it.
  virtual void Abort() = 0;
  virtual bool is_aborted() const = 0;

  // Sets what hears that the client has gone, or that Abort was called. Only the handler may call
  // it, and the connection then no longer gives way to others.
  virtual void OnAbort(std::function<void()> listener) = 0;

  // Does Begin and the last Send.
  void Answer(HttpReply reply);

 protected:
  ~HttpExchange() = default;
};

// Paths of PEM files, which are read again every second.
struct TlsPaths {
  std::string identity;   // The chain and the key. If it is empty, there is no TLS.
  std::string authority;  // If not empty, clients need a certificate that it signed.
};

struct HttpOptions {
  int threads = 1;
  size_t max_connections = 0;  // One more ends the one that has been silent for longest.
  absl::Duration patience;     // With a client that sends no request, or takes no reply.
  absl::Duration max_connection_age = absl::ZeroDuration();  // Zero is no limit.
  Acceptor::Reserve descriptors = Acceptor::Reserve::kSpare;
  TlsPaths tls = {};
};

// Each connection belongs to one thread, which waits for none. Thread-safe.
class HttpServer {
 public:
  // Must not block. Requests that are malformed, too large or too slow never reach it.
  using Handler = std::function<void(HttpExchange&)>;

  static std::unique_ptr<HttpServer> Start(Listener listener, HttpOptions options, Handler handler);

  // Aborts the exchanges that are left, and waits for them to end.
  virtual ~HttpServer() = default;

  virtual const std::string& address() const = 0;

  // Refuses connections, and closes each one once it has no exchange.
  virtual void Stop() = 0;
};

}  // namespace tensorslice::server
