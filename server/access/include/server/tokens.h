// Bearer tokens, from a file with one on each line: `TOKEN read-only` or `TOKEN read-write`.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::server {

enum class Access : uint8_t { kRead, kWrite };

// Thread-safe. Keeps digests only, and no error's text holds a token.
class Tokens {
 public:
  // No token is accepted until Load has succeeded.
  explicit Tokens(std::string path) : path_(std::move(path)) {}

  // Reads the file, and tells whether the tokens have changed. On an error they stay as they were.
  absl::StatusOr<bool> Load();

  // `authorization` is that header's value. The time taken does not depend on how close it comes.
  absl::Status Check(std::string_view authorization, Access wanted) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  using Grant = std::pair<Digest, Access>;

  static Digest DigestOf(std::string_view token);

  const std::string path_;
  mutable Mutex mutex_;
  std::vector<Grant> grants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorslice::server
