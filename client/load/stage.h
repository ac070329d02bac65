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

// Readies the servers for a mix, and clears up after it.
class Stage {
 public:
  // `options` and `show` must outlive this.
  Stage(const Options& options, std::stop_token stop, const ShowProgress& show);

  // Uploads what the presets need and pins the versions of the other sources. Chooses a mix if the
  // options have none.
  absl::StatusOr<std::vector<WeightedWorkload>> Prepare();

  // Removes the uploads, whether or not Prepare succeeded. An error names those that are left.
  absl::Status Clear();

  // For calls that are not part of the load. There is a client for each server.
  const CallOptions& call_options() const { return call_options_; }
  std::span<const Client> clients() const { return clients_; }

 private:
  struct Placed {
    size_t server = 0;
    std::string name;
  };

  absl::StatusOr<std::vector<WeightedWorkload>> Prepare(const Mix& mix);
  absl::StatusOr<Mix> MixForReadOnly() const;
  absl::StatusOr<std::vector<TensorInfo>> Describe(const std::string& source) const;
  absl::StatusOr<std::string> Put(std::string_view label, const TensorView& tensor);
  absl::Status Remove(const Placed& upload) const;
  absl::Status Blame(const absl::Status& status, size_t server) const;

  const Options& options_;
  const CallOptions call_options_;
  const ShowProgress& show_;
  const std::string id_;  // In the name of each upload, and its version.
  std::vector<Client> clients_;
  std::vector<Placed> uploads_;
};

}  // namespace tensorslice::load
