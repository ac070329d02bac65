// Who may connect and call: TLS and tokens, kept up to date with their files.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "http/server.h"
#include "server/certificates.h"
#include "server/log.h"
#include "server/tokens.h"

namespace tensorslice::server {

// One thread at a time may load. The const methods are thread-safe once Load has returned.
class Credentials {
 public:
  // This records how reloading one kind of file has gone.
  struct Reloads {
    std::atomic<int64_t> failures = 0;
    absl::Status last;
  };

  // An empty path turns that protection off.
  absl::Status Load(const TlsFiles& tls, const std::string& token_file, Log& log);

  // Takes up changed files, and logs that. What is wrong with them is logged once, and ignored.
  void Reload(Log& log);

  // Fails unless the server needs no token, or that of the header allows `access`.
  absl::Status CheckToken(std::string_view authorization, Access access) const {
    return tokens_ ? tokens_->Check(authorization, access) : absl::OkStatus();
  }

  bool has_tls() const { return certificates_.has_value(); }
  bool has_tokens() const { return tokens_.has_value(); }
  const Reloads& tls_reloads() const { return tls_reloads_; }
  const Reloads& token_reloads() const { return token_reloads_; }

  std::shared_ptr<grpc::ServerCredentials> ForConnections() const;
  TlsPaths ForHttp() const;

 private:
  std::optional<Certificates> certificates_;
  std::optional<Tokens> tokens_;
  Reloads tls_reloads_;
  Reloads token_reloads_;
};

}  // namespace tensorslice::server
