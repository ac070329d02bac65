#include "fixture.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/random_id.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::load {
namespace {

// Setting up and cleaning up get at least this long. A tight timeout is meant for the load, and
// must not fail an upload or leave one behind.
constexpr absl::Duration kShortestTimeout = absl::Seconds(30);

// Small calls are the most frequent, so that the large ones do not take all the time.
Mix EveryPreset() {
  using enum Preset;
  return {{kPatches, 10}, {kShards, 1},  {kEmbeddings, 20},
          {kWindows, 1},  {kInline, 48}, {kRanges, 20}};
}

// Returns a window of up to 256 KiB that is as near to a cube as the shape allows.
std::vector<int64_t> WindowFor(const TensorSpec& spec) {
  constexpr int64_t kMaxBytes = int64_t{256} << 10U;
  std::vector<int64_t> window(spec.shape().begin(), spec.shape().end());
  for (int64_t bytes = spec.byte_count(); bytes > kMaxBytes;) {
    int64_t& longest = *std::ranges::max_element(window);
    bytes = bytes / longest * (longest / 2);
    longest /= 2;
  }
  return window;
}

}  // namespace

Fixture::Fixture(const Options& options, std::stop_token stop, const ShowProgress& show)
    : options_(options),
      call_options_{.timeout = std::max(options.timeout, kShortestTimeout),
                    .stop = std::move(stop)},
      show_(show),
      id_(RandomId()) {
  for (const std::string& server : options.servers) clients_.emplace_back(server, options.client);
}

absl::StatusOr<std::vector<WeightedWorkload>> Fixture::Prepare() {
  show_("connecting");
  for (size_t server = 0; server < clients_.size(); ++server) {
    TS_RETURN_IF_ERROR(WithServerName(clients_[server].CheckHealth(call_options_), server));
  }
  if (!options_.mix.empty()) return Prepare(options_.mix);
  auto prepared = Prepare(EveryPreset());
  if (DetailsOf(prepared.status()).reason != ErrorReason::kReadOnly) return prepared;
  TS_ASSIGN_OR_RETURN(const Mix mix, MixForReadOnly());
  return Prepare(mix);
}

absl::StatusOr<std::vector<WeightedWorkload>> Fixture::Prepare(const Mix& mix) {
  std::vector<WeightedWorkload> prepared;
  const auto from_preset = [&](Preset preset) {
    const auto put = [&](std::string_view label, const TensorView& tensor) {
      return Put(absl::StrFormat("%d-%s", prepared.size(), label), tensor);
    };
    return MakeWorkload(preset, RandomAt(options_.pace.seed, static_cast<uint64_t>(preset)), put);
  };
  const auto from_source = [this](const StoredRead& read) -> absl::StatusOr<Workload> {
    if (read.is_prefix) {
      TS_ASSIGN_OR_RETURN(std::vector<Copies> tensors, ListOnEachServer(read.source));
      return MakeWorkload(read, std::move(tensors));
    }
    TS_ASSIGN_OR_RETURN(
        const Copies copies,
        InfoFromEachServer(read.concat ? Stored::Joining({read.source, *read.concat})
                                       : Stored{read.source}));
    return MakeWorkload(read, {copies});
  };
  for (const MixEntry& entry : mix) {
    TS_ASSIGN_OR_RETURN(Workload workload,
                        std::visit(Overloaded{from_preset, from_source}, entry.workload));
    prepared.push_back({std::move(workload), entry.weight});
  }
  return prepared;
}

// Returns a mix of the presets that upload nothing, and of windows of the largest tensor on the
// listing's first page.
absl::StatusOr<Mix> Fixture::MixForReadOnly() const {
  Mix mix = {{Preset::kInline}, {Preset::kRanges}};
  TS_ASSIGN_OR_RETURN(const Listing listing, clients_.front().List({}, call_options_));
  const auto largest = std::ranges::max_element(
      listing.tensors, {}, [](const TensorInfo& tensor) { return tensor.spec.byte_count(); });
  if (largest != listing.tensors.end() && largest->spec.byte_count() > 0) {
    mix.push_back(
        {StoredRead{.source = largest->name, .part = RandomWindow{WindowFor(largest->spec)}}, 2});
  }
  return mix;
}

absl::StatusOr<std::vector<TensorInfo>> Fixture::InfoFromEachServer(const Stored& source) const {
  std::vector<TensorInfo> copies;
  for (size_t server = 0; server < clients_.size(); ++server) {
    absl::StatusOr<TensorInfo> copy = source.join
                                          ? clients_[server].DescribeSource(source, call_options_)
                                          : clients_[server].Info(source.name, call_options_);
    TS_RETURN_IF_ERROR(WithServerName(copy.status(), server));
    copies.push_back(*std::move(copy));
  }
  return copies;
}

absl::StatusOr<std::vector<Copies>> Fixture::ListOnEachServer(const std::string& prefix) const {
  constexpr size_t kMaxTensors = 1'000'000;
  std::map<std::string, Copies> by_name;
  for (size_t server = 0; server < clients_.size(); ++server) {
    ListQuery query{.prefix = prefix};
    do {
      absl::StatusOr<Listing> page = clients_[server].List(query, call_options_);
      TS_RETURN_IF_ERROR(WithServerName(page.status(), server));
      for (TensorInfo& tensor : page->tensors) {
        tensor.attributes = "";
        by_name[tensor.name].push_back(tensor);
      }
      if (by_name.size() > kMaxTensors)
        return absl::ResourceExhaustedError(
            absl::StrFormat("over %d names start with %s", kMaxTensors, Quote(prefix)));
      query.page_token = page->next_page_token;
    } while (!query.page_token.empty());
  }
  std::vector<Copies> tensors;
  for (auto& [name, copies] : by_name) {
    if (copies.size() == clients_.size()) tensors.push_back(std::move(copies));
  }
  return tensors;
}

std::vector<ServerInfo> Fixture::AskEachServer() const {
  std::vector<ServerInfo> infos;
  infos.reserve(clients_.size());
  for (const Client& client : clients_)
    infos.push_back(client.GetServerInfo({.timeout = absl::Seconds(2), .stop = call_options_.stop})
                        .value_or(ServerInfo()));
  return infos;
}

// Stores `tensor` on every server, and returns its name. An upload is never cancelled, since it
// could still land after RemoveUploads had looked for it. Servers that share a directory take the
// same id as a repeat.
absl::StatusOr<std::string> Fixture::Put(std::string_view label, const TensorView& tensor) {
  std::string name = absl::StrFormat("tensorslice-load-%s-%s", id_, label);
  for (size_t server = 0; server < clients_.size(); ++server) {
    if (call_options_.stop.stop_requested()) return absl::CancelledError("interrupted");
    show_(absl::StrFormat("uploading %s (%s)", name, FormatBytes(tensor.spec().byte_count())));
    const absl::Status status =
        clients_[server]
            .Put(name, tensor, {.id = id_}, {.timeout = call_options_.timeout})
            .status();
    // Unless the server itself refused, the tensor may be there.
    if (DetailsOf(status).reason == ErrorReason::kUnknown) uploads_.push_back({server, name});
    TS_RETURN_IF_ERROR(
        WithServerName(WithContext(status, "cannot upload a preset's data"), server));
  }
  return name;
}

absl::Status Fixture::RemoveUploads() {
  std::vector<absl::Status> errors(clients_.size());
  std::vector<std::string> left;
  for (const auto& [server, name] : std::exchange(uploads_, {})) {
    show_("removing " + name);
    // A server that let one call time out is not waited for again.
    if (!absl::IsDeadlineExceeded(errors[server])) {
      const absl::Status status = Remove({server, name});
      if (status.ok() || absl::IsNotFound(status)) continue;
      errors[server] = status;
    }
    left.push_back(absl::StrFormat("%s on %s", name, Quote(options_.servers[server])));
  }
  absl::Status first;
  for (const absl::Status& error : errors) first.Update(error);
  return WithContext(first, "cannot remove " + absl::StrJoin(left, ", "));
}

// A client never repeats a removal, but one that names our own version is safe to repeat, and
// another replica may take it.
absl::Status Fixture::Remove(const UploadedTensor& upload) const {
  constexpr int kRetries = 20;
  constexpr absl::Duration kPause = absl::Milliseconds(100);
  for (int retries = options_.failover ? kRetries : 0;; --retries) {
    absl::Status status =
        clients_[upload.server].Remove({upload.name, id_}, {.timeout = call_options_.timeout});
    if (retries == 0 || !absl::IsUnavailable(status)) return status;
    absl::SleepFor(kPause);
  }
}

absl::Status Fixture::WithServerName(const absl::Status& status, size_t server) const {
  return clients_.size() > 1 ? WithContext(status, Quote(options_.servers[server])) : status;
}

}  // namespace tensorslice::load
