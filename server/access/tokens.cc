#include "server/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "io/file.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxTokenBytes = 4096;

// Returns null if the words are a token and its rights.
const char* ComplaintAbout(const std::vector<std::string>& words) {
  if (words.size() != 2 || (words[1] != "read-only" && words[1] != "read-write")) {
    return "expected a token, a space, and read-only or read-write";
  }
  if (words[0].size() > kMaxTokenBytes || !std::ranges::all_of(words[0], absl::ascii_isgraph)) {
    return "a token is up to 4096 printable ASCII characters";
  }
  return nullptr;
}

}  // namespace

Tokens::Digest Tokens::DigestOf(std::string_view token) {
  Digest digest{};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::StatusOr<bool> Tokens::Load() {
  TS_ASSIGN_OR_RETURN(const std::string text, io::ReadTextFile(path_));
  std::vector<Grant> grants;
  int line_number = 0;
  for (const auto line : absl::StrSplit(text, '\n')) {
    ++line_number;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    if (const char* complaint = ComplaintAbout(words)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("line %d of %s: %s", line_number, Quote(path_), complaint));
    }
    grants.emplace_back(DigestOf(words[0]),
                        words[1] == "read-write" ? Access::kWrite : Access::kRead);
  }
  // A file that is being rewritten is empty for a moment.
  if (grants.empty()) return absl::InvalidArgumentError(Quote(path_) + " holds no token");
  const MutexLock lock(mutex_);
  return std::exchange(grants_, grants) != grants;
}

absl::Status Tokens::Check(std::string_view authorization, Access wanted) const {
  constexpr std::string_view kScheme = "bearer ";
  if (absl::AsciiStrToLower(std::string(authorization.substr(0, kScheme.size()))) != kScheme) {
    return Error(ErrorReason::kUnauthenticated,
                 "this server needs a token, sent as 'authorization: Bearer TOKEN'");
  }
  const Digest offered = DigestOf(authorization.substr(kScheme.size()));
  bool known = false;
  bool allowed = false;
  {
    const MutexLock lock(mutex_);
    for (const auto& [digest, access] : grants_) {
      const bool same = CRYPTO_memcmp(digest.data(), offered.data(), digest.size()) == 0;
      known = known || same;
      allowed = allowed || (same && access >= wanted);
    }
  }
  if (!known) return Error(ErrorReason::kUnauthenticated, "the token is not one of this server's");
  if (!allowed) return Error(ErrorReason::kReadOnlyToken, "the token is read-only");
  return absl::OkStatus();
}

}  // namespace tensorslice::server
