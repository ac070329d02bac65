#include "arguments/access_flags.h"

#include "arguments/token_file.h"
#include "arguments/values.h"
#include "io/file.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::cli {
namespace {

// Returns a parser that reads a file, and checks that it holds a PEM block with `label`. gRPC would
// report the wrong kind of file only as a failure to connect.
auto PemReader(const std::string& label) {
  return [label](const std::string& path) -> absl::StatusOr<std::string> {
    TS_ASSIGN_OR_RETURN(std::string text, io::ReadTextFile(path));
    if (text.find(label + "-----") != std::string::npos) return text;
    return absl::InvalidArgumentError(Quote(path) + " holds no PEM " + label);
  };
}

}  // namespace

void AddAccessFlags(const Syntax& syntax, AccessFlags& flags) {
  const auto file = [](const char* name, const char* help, const char* variable) {
    return Argument{name, help, "FILE", /*required=*/false, variable};
  };
  syntax.Add(file("--token-file", "Send the first word of this file as the token",
                  "TENSORSLICE_TOKEN_FILE"),
             Into(flags.token, ReadToken));
  syntax.AddFlag("--tls", "Use TLS; each of the next four implies it", flags.wants_tls);
  syntax.Add(
      file("--tls-ca", "Trust this authority, instead of the system's", "TENSORSLICE_TLS_CA"),
      Into(flags.tls.authority, PemReader("CERTIFICATE")));
  syntax.Add(file("--tls-cert", "This client's certificate", "TENSORSLICE_CLIENT_CERT"),
             Into(flags.tls.certificate, PemReader("CERTIFICATE")));
  syntax.Add(file("--tls-key", "Its key", "TENSORSLICE_CLIENT_KEY"),
             Into(flags.tls.key, PemReader("PRIVATE KEY")));
  syntax.Add(
      {"--tls-server-name", "The name on the server's certificate, if not --server's", "NAME"},
      Into(flags.tls.server_name, NotEmpty));
}

absl::StatusOr<ClientOptions> ClientOptionsFor(const AccessFlags& flags) {
  const TlsOptions& tls = flags.tls;
  if (tls.certificate.empty() != tls.key.empty()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key need each other");
  }
  ClientOptions options{.token = flags.token};
  if (flags.wants_tls || !tls.authority.empty() || !tls.key.empty() || !tls.server_name.empty()) {
    options.tls = tls;
  }
  return options;
}

}  // namespace tensorslice::cli
