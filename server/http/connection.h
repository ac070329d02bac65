#pragma once

#include <atomic>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/serializer.hpp>
#include <boost/beast/ssl/ssl_stream.hpp>
#include <memory>
#include <optional>

#include "absl/time/clock.h"
#include "http/server.h"

namespace tensorslice::server {

namespace asio = boost::asio;
namespace beast = boost::beast;

// One connection, which carries one exchange at a time. But for the exchange's methods, only the
// thread that runs its context may use it.
class HttpConnection final : public std::enable_shared_from_this<HttpConnection>,
                             private HttpExchange {
 public:
  // Takes over `descriptor`. `tls` may be null, and the references must outlive the connection.
  HttpConnection(asio::io_context& context, int descriptor, asio::ssl::context* tls,
                 const HttpOptions& options, const HttpServer::Handler& handler);
  virtual ~HttpConnection() = default;

  void Start();

  // Ends a wait that has taken too long, and notices a client that has gone.
  void CheckTimes(absl::Time now);

  void CloseWhenIdle();
  void Close();

  bool is_over() const { return is_closed_ && state_ != State::kExchanging; }

  // Returns when the connection last began to wait for its client, or never if it must stay.
  absl::Time silent_since() const { return on_abort_ ? absl::InfiniteFuture() : since_; }

 private:
  using Socket =
      asio::basic_stream_socket<asio::generic::stream_protocol, asio::io_context::executor_type>;
  using Completion = std::function<void(beast::error_code, size_t)>;
  enum class State : uint8_t { kIdle, kReadingHead, kExchanging, kLingering };

  static constexpr size_t kMaxHeadBytes = 32 << 10;

  std::string_view Method() const override { return parser_->get().method_string(); }
  std::string_view Target() const override { return parser_->get().target(); }
  std::string_view Header(std::string_view name) const override { return parser_->get()[name]; }
  std::string Address() const override { return address_; }
  void Begin(const HttpHead& head) override;
  void Send(std::span<const std::byte> bytes, bool is_last,
            std::function<void(bool)> done) override;
  void Abort() override;
  bool is_aborted() const override { return is_aborted_; }
  void OnAbort(std::function<void()> listener) override { on_abort_ = std::move(listener); }

  template <typename Use>
  void WithStream(Use use) {
    tls_ ? use(*tls_) : use(socket_);
  }

  void Enter(State state);
  void AwaitRequest();
  void ReadHead();
  void OnHead(beast::error_code error);
  void Refuse(int status, const absl::Status& error);
  void Write(std::span<const std::byte> bytes);
  void OnWritten(beast::error_code error);
  void Linger();
  void Discard();

  const HttpOptions& options_;
  const HttpServer::Handler& handler_;
  const absl::Time opened_ = absl::Now();
  Socket socket_;
  std::optional<beast::ssl_stream<Socket&>> tls_;
  std::string address_;
  beast::flat_buffer received_{kMaxHeadBytes};
  State state_ = State::kReadingHead;
  absl::Time since_ = opened_;
  bool is_late_ = false;
  bool is_closed_ = false;
  std::atomic<bool> closes_when_idle_ = false;
  std::atomic<bool> is_aborted_ = false;

  // The state of the present exchange.
  std::optional<beast::http::request_parser<beast::http::empty_body>> parser_;
  beast::http::response<beast::http::buffer_body> reply_;
  std::optional<beast::http::response_serializer<beast::http::buffer_body>> serializer_;
  std::function<void()> on_abort_;
  std::function<void(bool)> on_sent_;
  bool is_sending_last_ = false;
};

}  // namespace tensorslice::server
