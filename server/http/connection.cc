#include "connection.h"

#include <poll.h>

#include <boost/asio/dispatch.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>
#include <sstream>
#include <utility>

#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

namespace http = beast::http;

constexpr absl::Duration kMaxTimeForHead = absl::Seconds(10);
constexpr absl::Duration kLingerTime = absl::Seconds(1);
constexpr size_t kBytesOfARead = 2048;

std::string PeerOf(int descriptor) {
  asio::ip::tcp::endpoint peer;
  socklen_t size = peer.capacity();
  if (getpeername(descriptor, peer.data(), &size) != 0 || peer.data()->sa_family == AF_UNIX)
    return "http:unix";
  return (std::ostringstream() << "http:" << peer).str();
}

}  // namespace

void HttpExchange::Answer(HttpReply reply) {
  Begin(reply.head);
  const auto body = std::make_shared<std::string>(std::move(reply.body));
  Send(std::as_bytes(std::span(*body)), /*is_last=*/true, [body](bool /*ok*/) {});
}

HttpConnection::HttpConnection(asio::io_context& context, int descriptor, asio::ssl::context* tls,
                               const HttpOptions& options, const HttpServer::Handler& handler)
    : options_(options), handler_(handler), socket_(context), address_(PeerOf(descriptor)) {
  beast::error_code error;
  is_closed_ = socket_.assign(asio::ip::tcp::v4(), descriptor, error).failed();
  if (is_closed_) close(descriptor);
  if (tls != nullptr) tls_.emplace(socket_, *tls);
}

void HttpConnection::Start() {
  if (!tls_) return ReadHead();
  tls_->async_handshake(asio::ssl::stream_base::server,
                        [self = shared_from_this()](beast::error_code error) {
                          error ? self->Close() : self->ReadHead();
                        });
}

void HttpConnection::Enter(State state) {
  state_ = state;
  since_ = absl::Now();
}

void HttpConnection::AwaitRequest() {
  Enter(State::kIdle);
  const Completion go_on = [self = shared_from_this()](beast::error_code error, size_t bytes) {
    if (error) return self->Close();
    self->received_.commit(bytes);
    self->Enter(State::kReadingHead);
    self->ReadHead();
  };
  if (received_.size() > 0) return go_on({}, 0);
  WithStream(
      [&](auto& stream) { stream.async_read_some(received_.prepare(kBytesOfARead), go_on); });
}

void HttpConnection::ReadHead() {
  parser_.emplace().header_limit(kMaxHeadBytes);
  const Completion go_on = [self = shared_from_this()](beast::error_code error, size_t /*bytes*/) {
    self->OnHead(error);
  };
  WithStream([&](auto& stream) { http::async_read_header(stream, received_, *parser_, go_on); });
}

void HttpConnection::OnHead(beast::error_code error) {
  if (is_closed_) return;
  if (is_late_ && parser_->got_some())
    return Refuse(408, Error(ErrorReason::kStalled, "the request's head came too slowly"));
  if (error == http::error::header_limit || error == http::error::buffer_overflow) {
    return Refuse(431, Error(ErrorReason::kLimitExceeded, "a request's URL and headers may take %s",
                             FormatBytes(kMaxHeadBytes)));
  }
  if (error == http::error::body_limit || (!error && !parser_->is_done()))
    return Refuse(413, Error(ErrorReason::kLimitExceeded, "no request may have a body"));
  if (error.category() == make_error_code(http::error::bad_method).category() &&
      parser_->got_some())
    return Refuse(400,
                  Error(ErrorReason::kMalformedMessage, "this is not HTTP/1: %s", error.message()));
  if (error || is_late_) return Close();
  Enter(State::kExchanging);
  handler_(*this);
}

void HttpConnection::Refuse(int status, const absl::Status& error) {
  closes_when_idle_ = true;
  Enter(State::kExchanging);
  Answer(HttpReply::OfError(error, status));
}

// HTTP/1.0 has no chunks, so there the end of the connection is that of such a body.
void HttpConnection::Begin(const HttpHead& head) {
  const auto& request = parser_->get();
  const bool has_body =
      request.method() != http::verb::head && head.status != 204 && head.status != 304;
  const bool is_open_ended = has_body && !head.body_bytes;
  const bool is_old = options_.max_connection_age > absl::ZeroDuration() &&
                      absl::Now() - opened_ > options_.max_connection_age;
  if (is_old || request.version() < 11 || !request.keep_alive()) closes_when_idle_ = true;
  reply_ = {};
  reply_.result(head.status);
  for (const auto& [name, value] : head.headers) reply_.insert(name, value);
  if (head.body_bytes) reply_.content_length(*head.body_bytes);
  if (is_open_ended && request.version() >= 11) reply_.chunked(true);
  if (closes_when_idle_) reply_.keep_alive(false);
  serializer_.emplace(reply_);
}

void HttpConnection::Send(std::span<const std::byte> bytes, bool is_last,
                          std::function<void(bool)> done) {
  asio::dispatch(socket_.get_executor(),
                 [self = shared_from_this(), bytes, is_last, done = std::move(done)]() mutable {
                   self->on_sent_ = std::move(done);
                   self->is_sending_last_ = is_last;
                   self->Write(self->Method() == "HEAD" ? bytes.first(0) : bytes);
                 });
}

void HttpConnection::Write(std::span<const std::byte> bytes) {
  const Completion go_on = [self = shared_from_this()](beast::error_code error, size_t /*bytes*/) {
    self->OnWritten(error);
  };
  if (is_aborted_ || (bytes.empty() && !is_sending_last_))
    return asio::post(socket_.get_executor(), [go_on] { go_on({}, 0); });
  reply_.body() = {bytes.empty() ? nullptr : const_cast<std::byte*>(bytes.data()), bytes.size(),
                   !is_sending_last_};
  WithStream([&](auto& stream) { http::async_write(stream, *serializer_, go_on); });
}

void HttpConnection::OnWritten(beast::error_code error) {
  if (is_aborted_ || (error && error != http::error::need_buffer)) Close();
  const bool is_last = is_sending_last_;
  if (is_last) on_abort_ = nullptr;
  std::exchange(on_sent_, nullptr)(!is_closed_);
  if (!is_last) return;
  serializer_.reset();
  Enter(State::kIdle);
  if (!is_closed_) closes_when_idle_ ? Linger() : AwaitRequest();
}

// Closing a socket that has unread bytes would destroy the reply on its way.
void HttpConnection::Linger() {
  Enter(State::kLingering);
  if (tls_)
    return tls_->async_shutdown(
        [self = shared_from_this()](beast::error_code) { self->Discard(); });
  shutdown(socket_.native_handle(), SHUT_WR);
  Discard();
}

void HttpConnection::Discard() {
  received_.clear();
  const Completion go_on = [self = shared_from_this()](beast::error_code error, size_t /*bytes*/) {
    error ? self->Close() : self->Discard();
  };
  socket_.async_read_some(received_.prepare(kMaxHeadBytes), go_on);
}

void HttpConnection::CheckTimes(absl::Time now) {
  const absl::Duration waited = now - since_;
  if (is_closed_) return;
  if (state_ == State::kExchanging) {
    pollfd hang_up{socket_.native_handle(), POLLRDHUP, 0};
    if (on_abort_ && !on_sent_ && waited > absl::Milliseconds(200) && poll(&hang_up, 1, 0) > 0)
      Close();
  } else if (state_ == State::kReadingHead) {
    // A read that is cancelled too late is followed by another, so this is repeated.
    is_late_ = waited > std::min(options_.patience, kMaxTimeForHead);
    if (beast::error_code error; is_late_ && socket_.cancel(error)) Close();
  } else if (waited > (state_ == State::kIdle ? options_.patience : kLingerTime)) {
    Close();
  }
}

void HttpConnection::CloseWhenIdle() {
  closes_when_idle_ = true;
  if (state_ == State::kIdle || state_ == State::kReadingHead) Close();
}

void HttpConnection::Abort() {
  is_aborted_ = true;
  asio::post(socket_.get_executor(), [self = shared_from_this()] { self->Close(); });
}

void HttpConnection::Close() {
  if (std::exchange(is_closed_, true)) return;
  is_aborted_ = true;
  beast::error_code ignored;
  if (state_ == State::kExchanging)
    std::ignore = socket_.set_option(asio::socket_base::linger(true, 0), ignored);
  std::ignore = socket_.close(ignored);
  if (on_abort_) on_abort_();
}

}  // namespace tensorslice::server
