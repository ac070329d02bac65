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

bool StillHold(const absl::StatusOr<Secrets>& secrets) {
  return secrets.ok() && absl::Now() < secrets->expiry;
}

}  // namespace

// Secrets without an expiry may have been replaced, so only those with one serve during a renewal.
absl::StatusOr<Secrets> Credentials::Get() {
  const std::stop_token& stop = StopScope::current();
  const std::stop_callback wake(stop, [this] {
    const MutexLock lock(mutex_);
    renewed_signal_.notify_all();
  });
  MutexLock lock(mutex_);
  if (!is_renewing_ && absl::Now() >= renewal_) {
    renewer_ = std::jthread([this](const std::stop_token& own) { Renew(own); });
    is_renewing_ = true;
  }
  if (StillHold(secrets_) && secrets_->expiry != absl::InfiniteFuture()) return secrets_;
  while (is_renewing_ && !stop.stop_requested()) lock.Wait(renewed_signal_);
  if (is_renewing_) return absl::CancelledError();
  return secrets_;
}

void Credentials::Renew(const std::stop_token& stop) {
  const StopScope scope(stop);
  absl::StatusOr<Secrets> fresh;
  try {
    fresh = provider_();
  } catch (const std::bad_alloc&) {
    fresh = absl::ResourceExhaustedError("there is no memory to renew the credentials");
  }
  const MutexLock lock(mutex_);
  renewed_ = absl::Now();
  renewal_ = renewed_ + kLeastPause;
  if (StillHold(fresh)) {
    renewal_ = fresh->expiry == absl::InfiniteFuture() ? renewed_ + absl::Minutes(1)
                                                       : renewed_ + (fresh->expiry - renewed_) / 2;
  }
  if (fresh.ok() || !StillHold(secrets_)) secrets_ = std::move(fresh);
  is_renewing_ = false;
  renewed_signal_.notify_all();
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
