#include "server/credentials.h"

#include <grpcpp/security/tls_credentials_options.h>

#include <utility>

#include "tensorslice/internal/status_macros.h"
#include "wire/status.h"

namespace tensorslice::server {
namespace {

namespace experimental = grpc::experimental;

// Current releases deprecate 1.51's calls.
template <typename Options>
Options TlsOptionsFor(const std::shared_ptr<experimental::CertificateProviderInterface>& provider,
                      bool has_authority) {
  if constexpr (requires { Options::Create(provider); }) {
    Options options = *Options::Create(provider);
    if (has_authority) options.set_root_certificate_provider(provider);
    return options;
  } else {
    Options options(provider);
    options.watch_identity_key_cert_pairs();
    if (has_authority) options.watch_root_certs();
    return options;
  }
}

void WarnOfKey(const Certificates& certificates, Log& log) {
  if (certificates.unusual_key().empty()) return;
  log.Write(LogLevel::kWarning,
            "grpcio's clients, the Python client among them, cannot connect with this type of key; "
            "use P-256, P-384 or RSA",
            {{"key", certificates.unusual_key()}});
}

void NoteReload(const char* what, const absl::StatusOr<bool>& changed,
                Credentials::Reloads& reloads, Log& log) {
  const bool is_news = std::exchange(reloads.last, changed.status()) != changed.status();
  if (changed.ok()) {
    if (*changed) log.Write(LogLevel::kInfo, "reloaded", {{"file", what}});
    return;
  }
  ++reloads.failures;
  if (!is_news) return;
  log.Write(LogLevel::kWarning, "cannot reload, so keeping what was loaded",
            {{"file", what}, {"error", wire::TextOf(changed.status())}});
}

}  // namespace

absl::Status Credentials::Load(const TlsFiles& tls, const std::string& token_file, Log& log) {
  if (!tls.certificate.empty()) {
    TS_RETURN_IF_ERROR(certificates_.emplace(tls).Load().status());
    WarnOfKey(*certificates_, log);
  }
  return token_file.empty() ? absl::OkStatus() : tokens_.emplace(token_file).Load().status();
}

void Credentials::Reload(Log& log) {
  if (certificates_) {
    const absl::StatusOr<bool> changed = certificates_->Load();
    NoteReload("tls", changed, tls_reloads_, log);
    if (changed.value_or(false)) WarnOfKey(*certificates_, log);
  }
  if (tokens_) NoteReload("tokens", tokens_->Load(), token_reloads_, log);
}

TlsPaths Credentials::ForHttp() const {
  if (!certificates_) return {};
  return {certificates_->identity_path(), certificates_->authority_path()};
}

std::shared_ptr<grpc::ServerCredentials> Credentials::ForConnections() const {
  if (!certificates_) return grpc::InsecureServerCredentials();
  const std::string identity = certificates_->identity_path();
  const std::string authority = certificates_->authority_path();
  auto options = TlsOptionsFor<experimental::TlsServerCredentialsOptions>(
      std::make_shared<experimental::FileWatcherCertificateProvider>(identity, identity, authority,
                                                                     /*refresh_interval_sec=*/1),
      !authority.empty());
  options.set_cert_request_type(authority.empty()
                                    ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  return experimental::TlsServerCredentials(options);
}

}  // namespace tensorslice::server
