#include "listen_check.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// Each of these returns why the address cannot be used, or nothing.

std::string WhyNotUnix(std::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) return std::generic_category().message(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const bool answered = connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
  close(probe);
  return answered ? std::generic_category().message(EADDRINUSE) : "";
}

int TryBind(const addrinfo& address) {
  const int probe = socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  const int error = bind(probe, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
  close(probe);
  return error;
}

std::string WhyNotTcp(const std::string& address) {
  const size_t colon = address.rfind(':');
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  if (int number = 0;
      colon == 0 || !absl::SimpleAtoi(port, &number) || !std::in_range<uint16_t>(number)) {
    return "expected HOST:PORT, with a port from 0 to 65535, or unix:PATH";
  }
  std::string host = address.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found); error != 0) {
    return gai_strerror(error);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  // A name may stand for an address that this machine lacks, such as ::1 without IPv6.
  int error = 0;
  bool any_free = false;
  for (const addrinfo* one = found; one != nullptr && error != EADDRINUSE; one = one->ai_next) {
    error = TryBind(*one);
    any_free = any_free || error == 0;
  }
  return any_free && error != EADDRINUSE ? "" : std::generic_category().message(error);
}

}  // namespace

absl::Status CheckCanListen(const std::string& address) {
  constexpr std::string_view kUnix = "unix:";
  const std::string why = address.starts_with(kUnix)
                              ? WhyNotUnix(std::string_view(address).substr(kUnix.size()))
                              : WhyNotTcp(address);
  if (why.empty()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrFormat("cannot listen on %s: %s", Quote(address), why));
}

}  // namespace tensorslice::server
