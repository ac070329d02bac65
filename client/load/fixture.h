#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "load/load.h"
#include "load/options.h"
#include "tensorslice/client.h"
#include "traffic.h"

namespace tensorslice::load {

// Readies the servers for a mix, and removes what it uploaded afterwards. Not thread-safe.
class Fixture {
 public:
  // `options` and `show` must outlive this object.
  Fixture(const Options& options, std::stop_token stop, const ShowProgress& show);

  // Uploads what the presets need and pins the versions of the other sources. Chooses a mix if the
  // options have none.
  absl::StatusOr<std::vector<WeightedWorkload>> Prepare();

  // Removes the uploads, whether or not Prepare succeeded. An error names those that are left.
  absl::Status RemoveUploads();

  // Returns what each server says of itself, or an empty answer for one that is silent.
  std::vector<ServerInfo> AskEachServer() const;

  // These are for calls that are not part of the load. There is a client for each server.
  const CallOptions& call_options() const { return call_options_; }
  std::span<const Client> clients() const { return clients_; }

 private:
  struct UploadedTensor {
    size_t server = 0;
    std::string name;
  };

  absl::StatusOr<std::vector<WeightedWorkload>> Prepare(const Mix& mix);
  absl::StatusOr<Mix> MixForReadOnly() const;

  // Returns what each server says about the stored tensor `source`.
  absl::StatusOr<std::vector<TensorInfo>> InfoFromEachServer(const Stored& source) const;

  // Returns the tensors under `prefix` that all servers have, in order.
  absl::StatusOr<std::vector<Copies>> ListOnEachServer(const std::string& prefix) const;
  absl::StatusOr<std::string> Put(std::string_view label, const TensorView& tensor);
  absl::Status Remove(const UploadedTensor& upload) const;

  // Puts the server's address in front of an error's text, if there are several servers.
  absl::Status WithServerName(const absl::Status& status, size_t server) const;

  const Options& options_;
  const CallOptions call_options_;
  const ShowProgress& show_;
  const std::string id_;  // Part of each upload's name, and also its version.
  std::vector<Client> clients_;
  std::vector<UploadedTensor> uploads_;
};

}  // namespace tensorslice::load
