#include "server/http_endpoint.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <deque>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxConnections = 16;  // One more ends the oldest.
constexpr size_t kMaxRequestBytes = 8192;

std::string ToWire(const HttpReply& reply) {
  return absl::StrFormat(
      "HTTP/1.1 %d %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: %d\r\nConnection: close\r\n\r\n%s",
      reply.status, reply.status == 200 ? "OK" : "Error", reply.text.size(), reply.text);
}

}  // namespace

struct HttpEndpoint::Connection {
  io::File socket;
  std::string request;
  std::string unsent;  // The rest of the reply, once there is one.
};

HttpEndpoint::HttpEndpoint(Listener listener, std::function<HttpReply(std::string_view)> answer)
    : listener_(std::move(listener)),
      answer_(std::move(answer)),
      thread_([this] { ServeUntilClosed(); }) {}

void HttpEndpoint::ServeUntilClosed() const {
  std::deque<Connection> connections;
  while (true) {
    std::vector<pollfd> sockets = listener_.PollSet();
    for (const Connection& connection : connections) {
      sockets.push_back({connection.socket.descriptor(),
                         connection.unsent.empty() ? int16_t{POLLIN} : int16_t{POLLOUT}, 0});
    }
    if (poll(sockets.data(), sockets.size(), -1) > 0 && (sockets[0].revents & POLLHUP) != 0) return;
    for (auto connection = connections.begin(); connection != connections.end();) {
      connection = Advance(*connection) ? std::next(connection) : connections.erase(connection);
    }
    if (const int descriptor = listener_.Accept(); descriptor >= 0) {
      if (connections.size() == kMaxConnections) connections.pop_front();
      connections.push_back({io::File(descriptor, "a connection")});
    }
  }
}

// Does what can be done without waiting. Returns false once the connection can be closed.
bool HttpEndpoint::Advance(Connection& connection) const {
  const int socket = connection.socket.descriptor();
  if (connection.unsent.empty()) {
    std::array<char, kMaxRequestBytes> block{};
    const ssize_t got = recv(socket, block.data(), block.size() - connection.request.size(), 0);
    if (got <= 0) return got < 0 && errno == EAGAIN;
    if (connection.request.append(block.data(), got).find("\r\n\r\n") == std::string::npos) {
      return connection.request.size() < kMaxRequestBytes;
    }
    const std::vector<std::string> words =
        absl::StrSplit(connection.request, absl::MaxSplits(absl::ByAnyChar(" ?"), 2));
    const bool is_get = words.size() == 3 && words[0] == "GET";
    connection.unsent = ToWire(is_get ? answer_(words[1]) : HttpReply{405, "only GET is served\n"});
  }
  const ssize_t put =
      send(socket, connection.unsent.data(), connection.unsent.size(), MSG_NOSIGNAL);
  return put < 0 ? errno == EAGAIN : !connection.unsent.erase(0, put).empty();
}

absl::Status ProbeHttp(const std::string& address, std::string_view path, absl::Duration timeout) {
  TS_ASSIGN_OR_RETURN(const io::File connection, Connect(address));
  const int socket = connection.descriptor();
  const timeval patience = absl::ToTimeval(timeout);
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  const std::string request = absl::StrFormat("GET %s HTTP/1.0\r\n\r\n", path);
  send(socket, request.data(), request.size(), MSG_NOSIGNAL);
  constexpr std::string_view kSuccess = "HTTP/1.1 200";
  std::string reply(kSuccess.size(), '\0');
  if (recv(socket, reply.data(), reply.size(), MSG_WAITALL) <= 0)
    return absl::UnavailableError("no answer");
  return reply == kSuccess ? absl::OkStatus() : absl::UnavailableError("it answers " + reply);
}

}  // namespace tensorslice::server
