#include "http/server.h"

#include <pthread.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <thread>
#include <utility>
#include <vector>

#include "connection.h"

namespace tensorslice::server {
namespace {

using TlsContext = std::shared_ptr<asio::ssl::context>;

// Returns null if the files cannot be used. The context is short-lived, so it keeps no sessions.
TlsContext LoadTls(const TlsPaths& paths) try {
  using Context = asio::ssl::context;
  auto tls = std::make_shared<Context>(Context::tls_server);
  tls->set_options(Context::no_tlsv1 | Context::no_tlsv1_1 | SSL_OP_NO_TICKET |
                   SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_session_cache_mode(tls->native_handle(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(tls->native_handle(), 0);
  tls->use_certificate_chain_file(paths.identity);
  tls->use_private_key_file(paths.identity, Context::pem);
  if (paths.authority.empty()) return tls;
  tls->load_verify_file(paths.authority);
  tls->set_verify_mode(Context::verify_peer | Context::verify_fail_if_no_peer_cert);
  return tls;
} catch (const boost::system::system_error&) {
  return nullptr;
}

// A thread, and the connections that it drives. Other threads reach it only by posting tasks.
class HttpDriver {
 public:
  HttpDriver(const HttpOptions& options, const HttpServer::Handler& handler)
      : options_(options), handler_(handler), thread_([this] { Run(); }) {}

  // NOLINTNEXTLINE(bugprone-exception-escape): only running out of memory throws.
  ~HttpDriver() {
    ForEach(&HttpConnection::Close);
    asio::post(context_, [this] { is_ending_ = true; });
  }

  void Adopt(int descriptor, TlsContext tls) {
    asio::post(context_, [this, descriptor, tls = std::move(tls)] {
      connections_.push_back(
          std::make_shared<HttpConnection>(context_, descriptor, tls.get(), options_, handler_));
      connections_.back()->Start();
      DropEnded();
      if (connections_.size() * options_.threads > options_.max_connections)
        (*std::ranges::min_element(connections_, {}, &HttpConnection::silent_since))->Close();
    });
  }

  void ForEach(void (HttpConnection::*change)()) {
    asio::post(context_, [this, change] { std::ranges::for_each(connections_, change); });
  }

 private:
  void Run() {
    pthread_setname_np(pthread_self(), "web");
    Tick();
    context_.run();
  }

  void DropEnded() { std::erase_if(connections_, std::mem_fn(&HttpConnection::is_over)); }

  // The timer also keeps the context running while other threads have exchanges.
  void Tick() {
    const absl::Time now = absl::Now();
    for (const auto& connection : connections_) connection->CheckTimes(now);
    DropEnded();
    if (is_ending_ && connections_.empty()) return;
    timer_.expires_after(std::chrono::milliseconds(100));
    timer_.async_wait([this](beast::error_code /*error*/) { Tick(); });
  }

  const HttpOptions& options_;
  const HttpServer::Handler& handler_;
  asio::io_context context_{1};
  asio::steady_timer timer_{context_};
  std::vector<std::shared_ptr<HttpConnection>> connections_;
  bool is_ending_ = false;
  std::jthread thread_;
};

class RunningHttpServer final : public HttpServer {
 public:
  RunningHttpServer(Listener listener, HttpOptions options, Handler handler)
      : options_(std::move(options)), handler_(std::move(handler)) {
    for (int i = 0; i < options_.threads; ++i) drivers_.emplace_back(options_, handler_);
    // Twice the patience lets a stalled call be cancelled before its connection is.
    acceptor_.emplace(
        std::move(listener), 2 * options_.patience,
        [this](int /*listening*/, int descriptor) { Adopt(descriptor); }, options_.descriptors);
  }

  const std::string& address() const override { return acceptor_->listener().address(); }

  void Stop() override {
    acceptor_->Stop();
    for (HttpDriver& driver : drivers_) driver.ForEach(&HttpConnection::CloseWhenIdle);
  }

 private:
  void Adopt(int descriptor) {
    const bool needs_tls = !options_.tls.identity.empty();
    if (needs_tls && absl::Now() > tls_loaded_ + absl::Seconds(1)) {
      if (TlsContext fresh = LoadTls(options_.tls)) tls_ = std::move(fresh);
      tls_loaded_ = absl::Now();
    }
    if (needs_tls && tls_ == nullptr) {
      close(descriptor);
    } else {
      drivers_[adopted_++ % drivers_.size()].Adopt(descriptor, tls_);
    }
  }

  const HttpOptions options_;
  const Handler handler_;
  std::deque<HttpDriver> drivers_;

  // Only the acceptor's thread uses these three.
  TlsContext tls_;
  absl::Time tls_loaded_ = absl::InfinitePast();
  size_t adopted_ = 0;

  std::optional<Acceptor> acceptor_;
};

}  // namespace

std::unique_ptr<HttpServer> HttpServer::Start(Listener listener, HttpOptions options,
                                              Handler handler) {
  return std::make_unique<RunningHttpServer>(std::move(listener), std::move(options),
                                             std::move(handler));
}

}  // namespace tensorslice::server
