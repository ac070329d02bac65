#include "server/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr std::string_view kUnixPrefix = "unix:";

// A socket address of any family.
struct Endpoint {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
    sockaddr_un local{};
  };
  socklen_t size = sizeof(local);

  int family() const { return any.sa_family; }
  in_port_t& port() { return family() == AF_INET ? v4.sin_port : v6.sin6_port; }

  bool IsPrivate() const {
    if (family() == AF_INET) return ntohl(v4.sin_addr.s_addr) >> 24U == IN_LOOPBACKNET;
    return family() == AF_UNIX || IN6_IS_ADDR_LOOPBACK(&v6.sin6_addr);
  }

  bool operator==(const Endpoint& other) const {
    return size == other.size && std::memcmp(&local, &other.local, size) == 0;
  }
};

absl::Status SocketError(int number) {
  return absl::UnavailableError(std::generic_category().message(number));
}

absl::StatusOr<std::vector<Endpoint>> ResolveUnix(std::string_view path) {
  Endpoint endpoint;
  if (path.empty() || path.size() >= sizeof(endpoint.local.sun_path)) {
    return SocketError(path.empty() ? ENOENT : ENAMETOOLONG);
  }
  endpoint.local.sun_family = AF_UNIX;
  path.copy(endpoint.local.sun_path, path.size());
  return std::vector{endpoint};
}

absl::StatusOr<std::vector<Endpoint>> Resolve(const std::string& address) {
  if (address.starts_with(kUnixPrefix)) return ResolveUnix(address.substr(kUnixPrefix.size()));
  const size_t colon = address.rfind(':');
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  if (int number = 0;
      colon == 0 || !absl::SimpleAtoi(port, &number) || !std::in_range<uint16_t>(number)) {
    return absl::UnavailableError("expected HOST:PORT, with a port from 0 to 65535, or unix:PATH");
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); error != 0) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<Endpoint> endpoints;
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    Endpoint endpoint;
    endpoint.size = one->ai_addrlen;
    std::memcpy(&endpoint.local, one->ai_addr, endpoint.size);
    if (std::ranges::count(endpoints, endpoint) == 0) endpoints.push_back(endpoint);
  }
  return endpoints;
}

io::File MakeSocket(const Endpoint& endpoint, int flags) {
  return {socket(endpoint.family(), SOCK_STREAM | SOCK_CLOEXEC | flags, 0), "a socket"};
}

// Returns an error number, or 0 after filling in the real port.
int Listen(const io::File& socket, Endpoint& endpoint, std::optional<mode_t> permissions) {
  const int descriptor = socket.descriptor();
  if (descriptor < 0) return errno;
  const int on = 1;
  const int off = 0;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  const bool listening = bind(descriptor, &endpoint.any, endpoint.size) == 0 &&
                         (!permissions || chmod(endpoint.local.sun_path, *permissions) == 0) &&
                         listen(descriptor, SOMAXCONN) == 0 &&
                         getsockname(descriptor, &endpoint.any, &endpoint.size) == 0;
  return listening ? 0 : errno;
}

// A server that was killed leaves its socket's name behind.
void RemoveIfAbandoned(const Endpoint& endpoint) {
  std::error_code ignored;
  const io::File probe = MakeSocket(endpoint, SOCK_NONBLOCK);
  if (std::filesystem::is_socket(endpoint.local.sun_path, ignored) &&
      connect(probe.descriptor(), &endpoint.any, endpoint.size) != 0 && errno == ECONNREFUSED) {
    unlink(endpoint.local.sun_path);
  }
}

bool HasIpv6() {
  return io::File(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0), "").descriptor() >= 0;
}

// One socket serves both families' wildcards, if the machine has IPv6.
std::string WithUsableWildcard(const std::string& address) {
  if (!address.starts_with("0.0.0.0:") && !address.starts_with("[::]:")) return address;
  return (HasIpv6() ? "[::]" : "0.0.0.0") + address.substr(address.rfind(':'));
}

}  // namespace

absl::StatusOr<Listener> Listener::Open(const std::string& address,
                                        std::optional<mode_t> permissions) {
  Listener listener;
  const absl::Status status = listener.Bind(address, permissions);
  if (status.ok()) return listener;
  return absl::UnavailableError(
      absl::StrFormat("cannot listen on %s: %s", Quote(address), status.message()));
}

absl::Status Listener::Bind(const std::string& address, std::optional<mode_t> permissions) {
  TS_ASSIGN_OR_RETURN(std::vector<Endpoint> endpoints, Resolve(WithUsableWildcard(address)));
  const bool is_unix = address.starts_with(kUnixPrefix);
  if (is_unix) RemoveIfAbandoned(endpoints.front());

  // A name may stand for an address that this machine lacks, such as ::1 without IPv6.
  int error = 0;
  in_port_t port = 0;
  for (Endpoint& endpoint : endpoints) {
    if (port != 0) endpoint.port() = port;
    io::File socket = MakeSocket(endpoint, SOCK_NONBLOCK);
    error = Listen(socket, endpoint, permissions);
    if (error == EADDRINUSE) return SocketError(error);
    if (error != 0) continue;
    port = endpoint.port();
    is_private_ = is_private_ && endpoint.IsPrivate();
    sockets_.push_back(std::move(socket));
  }
  if (sockets_.empty()) return SocketError(error);
  address_ =
      is_unix ? address : address.substr(0, address.rfind(':') + 1) + std::to_string(ntohs(port));
  return absl::OkStatus();
}

Listener::~Listener() {
  if (!sockets_.empty() && address_.starts_with(kUnixPrefix))
    unlink(address_.c_str() + kUnixPrefix.size());
}

std::vector<pollfd> Listener::PollSet() const {
  std::vector<pollfd> set;
  set.reserve(sockets_.size());
  for (const io::File& socket : sockets_) set.push_back({socket.descriptor(), POLLIN, 0});
  return set;
}

int Listener::Accept() const {
  for (const io::File& socket : sockets_) {
    const int descriptor =
        accept4(socket.descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor >= 0) return descriptor;
    if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      absl::SleepFor(absl::Milliseconds(20));
    }
  }
  return -1;
}

void Listener::Close() const {
  for (const io::File& socket : sockets_) shutdown(socket.descriptor(), SHUT_RDWR);
}

absl::StatusOr<io::File> Connect(const std::string& address) {
  TS_ASSIGN_OR_RETURN(const std::vector<Endpoint> endpoints, Resolve(address));
  int error = 0;
  for (const Endpoint& endpoint : endpoints) {
    io::File socket = MakeSocket(endpoint, 0);
    if (connect(socket.descriptor(), &endpoint.any, endpoint.size) == 0) return socket;
    error = errno;
  }
  return SocketError(error);
}

}  // namespace tensorslice::server
