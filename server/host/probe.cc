#include "server/probe.h"

#include <sys/socket.h>

#include "absl/strings/str_format.h"
#include "server/listener.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {

absl::Status ProbeHttp(const std::string& address, std::string_view path, absl::Duration timeout) {
  TS_ASSIGN_OR_RETURN(const io::File connection, Connect(address));
  const int socket = connection.descriptor();
  const timeval patience = absl::ToTimeval(timeout);
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
  const std::string request =
      absl::StrFormat("GET %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n", path);
  send(socket, request.data(), request.size(), MSG_NOSIGNAL);
  constexpr std::string_view kSuccess = "HTTP/1.1 200";
  std::string reply(kSuccess.size(), '\0');
  if (recv(socket, reply.data(), reply.size(), MSG_WAITALL) <= 0)
    return absl::UnavailableError("no answer");
  return reply == kSuccess ? absl::OkStatus() : absl::UnavailableError("it answers " + reply);
}

}  // namespace tensorslice::server
