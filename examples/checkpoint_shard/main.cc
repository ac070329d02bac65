// One replica of a tensor-parallel model loads its shard of a checkpoint, and only that travels.
//
//   tensorslice-server --data models &      # models/llama/model.safetensors, or a sharded one
//   checkpoint-shard localhost:50051 llama/model/ 0 4
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/synchronization/mutex.h>
#include <tensorslice/client.h>

#include <cstdint>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

namespace ts = tensorslice;

namespace {

struct Shard {
  int64_t rank = 0;
  int64_t replicas = 0;
};

// The projections that leave a block are cut by columns, and other matrices by rows. Every replica
// has the whole of anything else.
ts::Index PartOf(const ts::TensorInfo& tensor, Shard shard) {
  if (tensor.spec.rank() != 2) return {ts::Ellipsis{}};
  const bool by_columns =
      tensor.name.ends_with("o_proj.weight") || tensor.name.ends_with("down_proj.weight");
  const int64_t length = tensor.spec.shape()[by_columns ? 1 : 0];
  const ts::Slice part{length * shard.rank / shard.replicas,
                       length * (shard.rank + 1) / shard.replicas};
  return by_columns ? ts::Index{ts::Slice{}, part} : ts::Index{part};
}

absl::StatusOr<std::vector<ts::TensorInfo>> ListAll(const ts::Client& client,
                                                    const std::string& prefix) {
  std::vector<ts::TensorInfo> tensors;
  ts::ListQuery query{.prefix = prefix};
  do {
    const absl::StatusOr<ts::Listing> page = client.List(query);
    if (!page.ok()) return page.status();
    if (!page->problems.empty()) return page->problems.front().error;
    tensors.insert(tensors.end(), page->tensors.begin(), page->tensors.end());
    query.page_token = page->next_page_token;
  } while (!query.page_token.empty());
  if (tensors.empty()) return absl::NotFoundError("no tensor's name starts with " + prefix);
  return tensors;
}

absl::Status Load(const ts::Client& client, const std::string& prefix, Shard shard) {
  const absl::StatusOr<std::vector<ts::TensorInfo>> tensors = ListAll(client, prefix);
  if (!tensors.ok()) return tensors.status();

  // One call fetches everything. With versions, it fails if a file has changed since the listing.
  ts::Batch batch;
  for (const ts::TensorInfo& tensor : *tensors) {
    batch.operations.push_back({PartOf(tensor, shard), std::ssize(batch.sources)});
    batch.sources.emplace_back(ts::Stored{tensor.name, tensor.version});
  }
  const absl::StatusOr<ts::Results> weights = client.Run(batch, {.timeout = absl::Minutes(10)});
  if (!weights.ok()) return weights.status();

  // A service would now hand the weights to its model.
  for (size_t i = 0; i < tensors->size(); ++i) {
    const auto bytes = weights->tensors[i].values<uint8_t>();
    absl::PrintF("%s: %s, byte sum %d\n", (*tensors)[i].name, weights->tensors[i].spec().ToString(),
                 std::accumulate(bytes.begin(), bytes.end(), uint64_t{0}));
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  // Debian's Abseil would otherwise check gRPC's mutexes, and can abort.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  int rank = 0;
  int replicas = 0;
  if (argc != 5 || !absl::SimpleAtoi(argv[3], &rank) || !absl::SimpleAtoi(argv[4], &replicas) ||
      rank < 0 || rank >= replicas) {
    std::cerr << "usage: checkpoint-shard ADDRESS PREFIX RANK REPLICAS, with RANK from 0\n";
    return 2;
  }
  const absl::Status status = Load(ts::Client(argv[1]), argv[2], {rank, replicas});
  if (!status.ok()) std::cerr << "checkpoint-shard: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
