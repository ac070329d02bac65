#include "credentials.h"

#include <grpcpp/security/tls_credentials_options.h>
#include <grpcpp/support/server_interceptor.h>

#include <utility>
#include <vector>

#include "call_record.h"
#include "codec/standard.pb.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/message.h"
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

// An interceptor cannot refuse a call, so it replaces each answer with the refusal.
class ReflectionGuard final : public experimental::Interceptor {
 public:
  ReflectionGuard(const Tokens& tokens, const grpc::ServerContextBase& context)
      : tokens_(tokens), context_(context) {}

  void Intercept(experimental::InterceptorBatchMethods* batch) override {
    using enum experimental::InterceptionHookPoints;
    const bool sends_message = batch->QueryInterceptionHookPoint(PRE_SEND_MESSAGE);
    const bool sends_status = batch->QueryInterceptionHookPoint(PRE_SEND_STATUS);
    const absl::Status refusal =
        sends_message || sends_status
            ? tokens_.Check(HeaderOf(context_, "authorization"), Access::kRead)
            : absl::OkStatus();
    if (!refusal.ok() && sends_message) {
      wire::ReflectionReply reply;
      reply.mutable_error_response()->set_code(static_cast<int>(refusal.code()));
      reply.mutable_error_response()->set_message(wire::TextOf(refusal));
      *batch->GetSerializedSendMessage() = wire::Serialize(reply);
    }
    if (!refusal.ok() && sends_status) batch->ModifySendStatus(wire::ToGrpc(refusal));
    batch->Proceed();
  }

 private:
  const Tokens& tokens_;
  const grpc::ServerContextBase& context_;
};

class ReflectionGuards final : public experimental::ServerInterceptorFactoryInterface {
 public:
  explicit ReflectionGuards(const Tokens& tokens) : tokens_(tokens) {}

  experimental::Interceptor* CreateServerInterceptor(experimental::ServerRpcInfo* call) override {
    if (!std::string_view(call->method()).starts_with("/grpc.reflection.")) return nullptr;
    return new ReflectionGuard(tokens_, *call->server_context());
  }

 private:
  const Tokens& tokens_;
};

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

absl::Status Credentials::Load(const TlsFiles& tls, const std::string& token_file) {
  if (!tls.certificate.empty()) TS_RETURN_IF_ERROR(certificates_.emplace(tls).Load().status());
  return token_file.empty() ? absl::OkStatus() : tokens_.emplace(token_file).Load().status();
}

void Credentials::Reload(Log& log) {
  if (certificates_) NoteReload("tls", certificates_->Load(), tls_reloads_, log);
  if (tokens_) NoteReload("tokens", tokens_->Load(), token_reloads_, log);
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

void Credentials::GuardReflection(grpc::ServerBuilder& builder) const {
  if (!tokens_) return;
  std::vector<std::unique_ptr<experimental::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<ReflectionGuards>(*tokens_));
  builder.experimental().SetInterceptorCreators(std::move(factories));
}

}  // namespace tensorslice::server
