#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/store.h"
#include "tensorslice/backend.h"

namespace tensorslice::server {

// A chunk holds at least one element of any type, and fits a reply beside a part of the manifest.
inline constexpr int64_t kMinChunkBytes = 16;
inline constexpr int64_t kMaxChunkBytes = int64_t{3} << 20U;

struct ServerOptions {
  std::string listen = "127.0.0.1:50051";  // HOST:PORT or unix:PATH. Port 0 picks a free one.
  int threads = 0;                         // 0 means every core that the process may use.
  int64_t chunk_bytes = int64_t{1} << 20U;
  std::filesystem::path spool_directory;  // For Exchange's large inputs.
};

// The gRPC server, with health and reflection.
class Server {
 public:
  // Returns once it is listening. `backend` and `store` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const Backend& backend, Store& store);

  // Cancels the calls that are left, and waits for their work to stop.
  ~Server();

  // Where it listens, with the real port.
  const std::string& address() const;

  // Reports NOT_SERVING, refuses new calls, and gives running ones `grace` before cancelling them.
  void Shutdown(absl::Duration grace);

 private:
  struct Parts;
  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace tensorslice::server
