#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/certificates.h"
#include "server/log.h"
#include "server/store.h"
#include "tensorslice/backend.h"

namespace tensorslice::server {

// A message holds at least one element of any type, and fits a reply beside a part of the manifest.
inline constexpr int64_t kMinChunkBytes = 16;
inline constexpr int64_t kMaxChunkBytes = int64_t{3} << 20U;

// Enough for an upload or a stream of any size.
inline constexpr int64_t kMinMemoryLimit = int64_t{64} << 20U;

// docs/running.md explains each of these, under the name of its flag.
struct ServerOptions {
  std::string listen = "127.0.0.1:50051";
  std::string local_listen;
  std::string metrics_listen;
  std::string http_listen;
  std::vector<std::string> http_hosts;
  std::vector<std::string> http_origins;
  int threads = 0;
  int64_t memory_limit = 0;
  std::optional<int64_t> shared_memory_limit;
  int64_t chunk_bytes = int64_t{1} << 20U;
  absl::Duration stall_timeout = absl::Seconds(60);
  absl::Duration max_connection_age;
  std::filesystem::path spool_directory;
  std::optional<int64_t> spool_limit;
  TlsFiles tls;
  std::string token_file;
  StoreOptions store;
};

// Checks `options`, and fills in those that follow from what the process may use.
absl::StatusOr<ServerOptions> WithDefaults(ServerOptions options);

// The server, with its transports, store, health, reflection and metrics.
class Server {
 public:
  // Returns once it is listening. The references must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const Backend& backend, Log& log);

  // Cancels the calls that are left, and waits for their work to stop.
  virtual ~Server() = default;

  // Where the server listens, with the real ports. An address that was not asked for is empty.
  virtual const std::string& address() const = 0;
  virtual std::string metrics_address() const = 0;
  virtual std::string http_address() const = 0;

  // Tells health checks and probes so, and goes on serving.
  virtual void BecomeUnready() = 0;

  // Refuses new calls, and gives running ones `grace` before cancelling them. Returns about a
  // second after that at the latest, whatever clients do.
  virtual void Shutdown(absl::Duration grace) = 0;
};

}  // namespace tensorslice::server
