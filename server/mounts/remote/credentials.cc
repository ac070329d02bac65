#include "credentials.h"

#include <algorithm>
#include <new>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "budget/stop_scope.h"
#include "io/file.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::remote {
namespace {

constexpr absl::Duration kLeastPause = absl::Seconds(1);

// Others wait for the renewal, so it must end in any case.
absl::StatusOr<Secrets> Ask(const Credentials::Provider& provider) try {
  return provider();
} catch (const std::bad_alloc&) {
  return Error(ErrorReason::kOutOfResources, "there is no memory to renew the credentials");
}

}  // namespace

// One caller renews the secrets. The others go on with the old ones if those hold, and else wait.
absl::StatusOr<Secrets> Credentials::Get() {
  MutexLock lock(mutex_);
  const auto still_hold = [](const absl::StatusOr<Secrets>& secrets) {
    return secrets.ok() && absl::Now() < secrets->expiry;
  };
  while (is_renewing_ && !still_hold(secrets_)) {
    TS_RETURN_IF_ERROR(StopScope::CheckWanted());
    lock.Unlock();
    absl::SleepFor(absl::Milliseconds(5));
    lock.Lock();
  }
  if (is_renewing_ || absl::Now() < renewal_) return secrets_;
  is_renewing_ = true;
  lock.Unlock();
  absl::StatusOr<Secrets> fresh = Ask(provider_);
  lock.Lock();
  is_renewing_ = false;
  renewed_ = absl::Now();
  if (absl::IsCancelled(fresh.status())) {
    renewal_ = renewed_;
    return fresh;
  }
  renewal_ = renewed_ + kLeastPause;
  if (fresh.ok()) {
    const absl::Duration left = fresh->expiry - renewed_;
    if (left == absl::InfiniteDuration())
      renewal_ = renewed_ + absl::Minutes(1);
    else if (left > absl::ZeroDuration())
      renewal_ = renewed_ + left / 2;
  }
  if (fresh.ok() || !still_hold(secrets_)) secrets_ = std::move(fresh);
  return secrets_;
}

void Credentials::NoteRefusal() {
  const MutexLock lock(mutex_);
  renewal_ = std::min(renewal_, renewed_ + kLeastPause);
}

// A provider that has nothing newer is not asked again by each request.
bool Credentials::Replace(const std::string& token) {
  MutexLock lock(mutex_);
  if (secrets_.ok() && secrets_->token == token && std::exchange(expired_token_, token) != token)
    renewal_ = secrets_->expiry = absl::InfinitePast();
  lock.Unlock();
  const absl::StatusOr<Secrets> fresh = Get();
  return !fresh.ok() || fresh->token != token;
}

absl::StatusOr<std::string> ReadTokenFile(const std::string& path) {
  TS_ASSIGN_OR_RETURN(std::string token, io::ReadTextFile(path));
  absl::StripAsciiWhitespace(&token);
  if (!token.empty() && std::ranges::all_of(token, absl::ascii_isgraph)) return token;
  return Error(ErrorReason::kAccessDenied, "%s must hold one token, and nothing else", Quote(path));
}

}  // namespace tensorslice::remote
