#include "server/certificates.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>

#include "absl/strings/str_format.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

absl::StatusOr<io::File> CopyToMemory(const std::string& text) {
  const int descriptor = memfd_create("tls", MFD_CLOEXEC);
  if (descriptor < 0) return io::ErrnoError(errno, "copy", "the TLS files");
  io::File file(descriptor, "the TLS files");
  TS_RETURN_IF_ERROR(file.WriteAt(0, std::as_bytes(std::span(text))));
  return file;
}

absl::Status Unusable(const std::string& path, std::string_view what) {
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(absl::StrFormat("%s is not %s (%s)", Quote(path), what,
                                                    reason != nullptr ? reason : "it is empty"));
}

// Returns the type of `key`, unless it is one that BoringSSL offers to verify, and so grpcio.
std::string UnusualType(const EVP_PKEY* key) {
  std::array<char, 64> group{};
  if (EVP_PKEY_is_a(key, "RSA") == 1) return "";
  if (EVP_PKEY_get_group_name(key, group.data(), group.size(), nullptr) != 1) {
    return EVP_PKEY_get0_type_name(key);
  }
  const char* nist_name = EC_curve_nid2nist(OBJ_sn2nid(group.data()));
  const std::string curve = nist_name != nullptr ? nist_name : group.data();
  return curve == "P-256" || curve == "P-384" ? "" : curve;
}

// Returns the key's UnusualType.
absl::StatusOr<std::string> CheckUsable(const TlsFiles& names, const io::File& identity,
                                        const io::File& authority) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> owner(SSL_CTX_new(TLS_server_method()),
                                                           SSL_CTX_free);
  SSL_CTX* const context = owner.get();
  if (context == nullptr) return absl::InternalError("OpenSSL cannot start");
  // By default it would ask the terminal for a pass phrase.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  const std::string path = identity.ProcPath();
  if (SSL_CTX_use_certificate_chain_file(context, path.c_str()) != 1) {
    return Unusable(names.certificate, "a usable PEM certificate");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0) {
    return absl::InvalidArgumentError("the certificate " + Quote(names.certificate) +
                                      " has expired");
  }
  if (SSL_CTX_use_PrivateKey_file(context, path.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Unusable(names.key, "the unencrypted PEM key of " + Quote(names.certificate));
  }
  if (!names.client_authority.empty() &&
      SSL_CTX_load_verify_locations(context, authority.ProcPath().c_str(), nullptr) != 1) {
    return Unusable(names.client_authority, "a bundle of PEM certificates");
  }
  return UnusualType(SSL_CTX_get0_privatekey(context));
}

}  // namespace

absl::StatusOr<bool> Certificates::Load() {
  TS_ASSIGN_OR_RETURN(const std::string chain, io::ReadTextFile(files_.certificate));
  TS_ASSIGN_OR_RETURN(const std::string key, io::ReadTextFile(files_.key));
  std::string identity = files_.key == files_.certificate ? chain : chain + '\n' + key;
  std::string authority;
  if (!files_.client_authority.empty()) {
    TS_ASSIGN_OR_RETURN(authority, io::ReadTextFile(files_.client_authority));
  }
  if (identity_ && identity_->text == identity && authority_->text == authority) return false;

  TS_ASSIGN_OR_RETURN(io::File identity_file, CopyToMemory(identity));
  TS_ASSIGN_OR_RETURN(io::File authority_file, CopyToMemory(authority));
  TS_ASSIGN_OR_RETURN(unusual_key_, CheckUsable(files_, identity_file, authority_file));
  TS_RETURN_IF_ERROR(Replace(authority_, std::move(authority), std::move(authority_file)));
  TS_RETURN_IF_ERROR(Replace(identity_, std::move(identity), std::move(identity_file)));
  return true;
}

// The descriptor keeps its number, and so its path.
absl::Status Certificates::Replace(std::optional<Copy>& copy, std::string text, io::File file) {
  if (!copy) {
    copy = Copy{std::move(text), std::move(file)};
  } else if (dup3(file.descriptor(), copy->file.descriptor(), O_CLOEXEC) >= 0) {
    copy->text = std::move(text);
  } else {
    return io::ErrnoError(errno, "replace", file.name());
  }
  return absl::OkStatus();
}

std::string Certificates::identity_path() const { return identity_->file.ProcPath(); }

std::string Certificates::authority_path() const {
  return files_.client_authority.empty() ? "" : authority_->file.ProcPath();
}

}  // namespace tensorslice::server
