// The server's TLS files, checked before gRPC sees them.
//
// gRPC can watch files for changes, but it takes whatever it finds, and a key that does not match
// its certificate then fails every handshake. So it is pointed at copies in memory, which are
// replaced only by a set that OpenSSL has accepted.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "io/file.h"

namespace tensorslice::server {

// Paths of PEM files.
struct TlsFiles {
  std::string certificate;  // The certificate's chain follows it in the file.
  std::string key;
  std::string client_authority;  // If not empty, clients need a certificate that it signed.
};

// Use it from one thread at a time.
class Certificates {
 public:
  explicit Certificates(TlsFiles files) : files_(std::move(files)) {}

  // Reads the files, and tells whether they have changed. On an error the copies stay as they were.
  absl::StatusOr<bool> Load();

  // Once Load has succeeded, these paths always lead to the newest good copies. The identity is the
  // chain and the key in one file, so that they change together. The authority's may be empty.
  std::string identity_path() const;
  std::string authority_path() const;

  // Returns the type of the key, such as "P-521", if it locks common clients out, or else nothing.
  const std::string& unusual_key() const { return unusual_key_; }

 private:
  struct Copy {
    std::string text;
    io::File file;
  };

  static absl::Status Replace(std::optional<Copy>& copy, std::string text, io::File file);

  const TlsFiles files_;
  std::optional<Copy> identity_;
  std::optional<Copy> authority_;
  std::string unusual_key_;
};

}  // namespace tensorslice::server
