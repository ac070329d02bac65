// A Beast server that answers every request with the same 512 KiB, on a thread for each core.
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <deque>
#include <functional>
#include <iostream>
#include <memory>
#include <thread>
#include <vector>

namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Completion = std::function<void(boost::beast::error_code, size_t)>;

class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(tcp::socket socket, const std::vector<char>& body) : socket_(std::move(socket)) {
    socket_.set_option(tcp::no_delay(true));
    reply_.body() = {body.data(), body.size()};
    reply_.prepare_payload();
  }

  void Read() { http::async_read(socket_, buffer_, request_ = {}, Then(&Session::Write)); }

 private:
  void Write() { http::async_write(socket_, reply_, Then(&Session::Read)); }

  Completion Then(void (Session::*next)()) {
    return [self = shared_from_this(), next](boost::beast::error_code error, size_t /*bytes*/) {
      if (!error) std::invoke(next, *self);
    };
  }

  tcp::socket socket_;
  boost::beast::flat_buffer buffer_;
  http::request<http::empty_body> request_;
  http::response<http::span_body<const char>> reply_;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): a benchmark may end so.
int main() {
  const std::vector<char> body(512 << 10, 'x');
  std::deque<asio::io_context> contexts(std::thread::hardware_concurrency());
  for (asio::io_context& context : contexts) {
    std::thread([&context, work = asio::make_work_guard(context)] { context.run(); }).detach();
  }
  tcp::acceptor acceptor(contexts.front(), {asio::ip::address_v4::loopback(), 0});
  std::cout << "listening on " << acceptor.local_endpoint() << '\n' << std::flush;
  for (size_t turn = 0;; ++turn)
    std::make_shared<Session>(acceptor.accept(contexts[turn % contexts.size()]), body)->Read();
}
