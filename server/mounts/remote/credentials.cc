#include "credentials.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "io/file.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

constexpr absl::Duration kLeastPause = absl::Seconds(1);

}  // namespace

// One caller renews secrets that still hold, while the others go on with those.
absl::StatusOr<Secrets> Credentials::Get() {
  MutexLock lock(mutex_);
  const auto still_hold = [](const absl::StatusOr<Secrets>& secrets) {
    return secrets.ok() && absl::Now() < secrets->expiry;
  };
  if (absl::Now() < renewal_ && (!secrets_.ok() || still_hold(secrets_))) return secrets_;
  if (still_hold(secrets_)) renewal_ = absl::Now() + absl::Minutes(1);
  lock.Unlock();
  absl::StatusOr<Secrets> fresh = provider_();
  lock.Lock();
  renewed_ = absl::Now();
  if (absl::IsCancelled(fresh.status())) {
    renewal_ = renewed_;
    return fresh;
  }
  renewal_ = renewed_ + kLeastPause;
  if (fresh.ok()) {
    renewal_ = fresh->expiry == absl::InfiniteFuture() ? renewed_ + absl::Minutes(1)
                                                       : renewed_ + (fresh->expiry - renewed_) / 2;
  }
  if (fresh.ok() || !still_hold(secrets_)) secrets_ = std::move(fresh);
  return secrets_;
}

void Credentials::NoteRefusal() {
  const MutexLock lock(mutex_);
  renewal_ = std::min(renewal_, renewed_ + kLeastPause);
}

absl::StatusOr<std::string> ReadTokenFile(const std::string& path) {
  TS_ASSIGN_OR_RETURN(std::string token, io::ReadTextFile(path));
  absl::StripAsciiWhitespace(&token);
  if (!token.empty() && std::ranges::all_of(token, absl::ascii_isgraph)) return token;
  return Error(ErrorReason::kAccessDenied, "%s must hold one token, and nothing else", Quote(path));
}

}  // namespace tensorslice::remote
