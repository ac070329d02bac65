#pragma once

#include <condition_variable>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorslice/internal/mutex.h"

namespace tensorslice::remote {

// Any part may be empty. None may ever reach a message.
struct Secrets {
  std::string key_id;
  std::string secret_key;
  std::string token;
  absl::Time expiry = absl::InfiniteFuture();
};

// Keeps secrets fresh: it gets new ones halfway to their expiry, or each minute if they have none.
// Should that fail, the old ones serve for as long as they last. It is thread-safe.
class Credentials {
 public:
  using Provider = std::function<absl::StatusOr<Secrets>()>;

  explicit Credentials(Provider provider) : provider_(std::move(provider)) {}

  // May wait for a file or a network.
  absl::StatusOr<Secrets> Get();

  // Says that a server has refused the secrets, so that Get soon asks for new ones.
  void NoteRefusal();

  // Says that `token` has expired early, and returns whether Get now gives another.
  bool Replace(const std::string& token);

 private:
  void Renew(const std::stop_token& stop);

  const Provider provider_;
  std::condition_variable renewed_signal_;
  Mutex mutex_;
  bool is_renewing_ ABSL_GUARDED_BY(mutex_) = false;
  std::string expired_token_ ABSL_GUARDED_BY(mutex_);
  absl::StatusOr<Secrets> secrets_ ABSL_GUARDED_BY(mutex_);
  absl::Time renewed_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time renewal_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::jthread renewer_;  // A thread of its own lets a renewal outlast the call that has begun it.
};

// Returns the file's one line, without the spaces around it.
absl::StatusOr<std::string> ReadTokenFile(const std::string& path);

}  // namespace tensorslice::remote
