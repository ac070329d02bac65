#include "open_sources.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "budget/stop_scope.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::server {
namespace {

constexpr size_t kFreeFiles = 16;  // Any call may keep this many files open.
constexpr size_t kMaxBriefSources = 128;

// Counts the descriptors that a call keeps against its ticket. Thread-safe.
class OpenFiles {
 public:
  OpenFiles(const Batch& batch, Ticket& ticket)
      : are_few_(batch.sources.size() <= kFreeFiles), ticket_(ticket) {}

  // Returns whether the call may keep the source's file open.
  bool Keep(const Source& source) {
    const void* file = are_few_ ? nullptr : source.open_file();
    if (file == nullptr) return true;
    const MutexLock lock(mutex_);
    if (!files_.contains(file) && files_.size() >= kFreeFiles &&
        !ticket_.Reserve({.open_files = 1}).ok())
      return false;
    files_.insert(file);
    return true;
  }

 private:
  const bool are_few_;
  Ticket& ticket_;
  Mutex mutex_;
  absl::flat_hash_set<const void*> files_ ABSL_GUARDED_BY(mutex_);
};

// Returns the position that stands for each name: the first that pins a version, or else the first.
std::unordered_map<std::string_view, size_t> ChooseAmongRepeats(const Batch& batch) {
  std::unordered_map<std::string_view, size_t> chosen;
  for (size_t i = 0; i < batch.sources.size() && batch.sources.size() > 1; ++i) {
    const auto* stored = std::get_if<Stored>(&batch.sources[i]);
    if (stored == nullptr) continue;
    size_t& position = chosen.try_emplace(stored->name, i).first->second;
    if (!stored->version.empty() && std::get<Stored>(batch.sources[position]).version.empty())
      position = i;
  }
  return chosen;
}

// Gives each position its source. `open` gets one position of each stored tensor, and is to fill
// those.
absl::StatusOr<Sources> Gather(
    const Batch& batch, const std::shared_ptr<const void>& owner,
    absl::FunctionRef<absl::Status(std::span<const size_t>, Sources&)> open) {
  Sources sources(batch.sources.size());
  absl::InlinedVector<size_t, kFreeFiles> distinct;
  std::vector<std::pair<size_t, size_t>> repeats;
  const auto chosen = ChooseAmongRepeats(batch);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (const auto* view = std::get_if<TensorView>(&batch.sources[i])) {
      sources[i] = Source::InMemory(*view, owner);
    } else if (const auto* stored = std::get_if<Stored>(&batch.sources[i])) {
      const size_t other = chosen.empty() ? i : chosen.at(stored->name);
      const auto& first = std::get<Stored>(batch.sources[other]);
      const bool is_repeat = other != i && stored->join == first.join &&
                             (stored->version.empty() || stored->version == first.version);
      is_repeat ? repeats.push_back({i, other}) : distinct.push_back(i);
    }
  }
  TS_RETURN_IF_ERROR(open(distinct, sources));
  for (const auto& [position, other] : repeats) sources[position] = sources[other];
  return sources;
}

absl::StatusOr<SourcePointer> OpenStored(const Stored& tensor, Opener& opener, OpenFiles& files,
                                         const Workers& waiters) {
  TS_RETURN_IF_ERROR(StopScope::CheckWanted());
  TS_ASSIGN_OR_RETURN(SourcePointer source, opener.Open(tensor, waiters));
  if (files.Keep(*source)) return source;
  TS_ASSIGN_OR_RETURN(source, opener.OpenWithoutDescriptor(tensor));
  if (source->open_file() == nullptr) return source;
  return Error(
      ErrorReason::kOutOfResources,
      "the server has no descriptor left for one more zipped store; read fewer in a batch");
}

}  // namespace

std::optional<Sources> OpenSourcesIfBrief(const Batch& batch,
                                          const std::shared_ptr<const void>& owner,
                                          const CallContext& call) {
  const auto open = [&](std::span<const size_t> positions, Sources& sources) {
    if (positions.size() > kMaxBriefSources) return absl::AbortedError("");
    Opener::Memo memo;
    for (const size_t i : positions) {
      sources[i] = call.engine.opener.OpenIfBrief(std::get<Stored>(batch.sources[i]), &memo);
      if (sources[i] == nullptr) return absl::AbortedError("");
    }
    return call.ticket->Reserve(
        {.open_files = std::max<int64_t>(std::ssize(positions) - int64_t{kFreeFiles}, 0)});
  };
  absl::StatusOr<Sources> sources = Gather(batch, owner, open);
  return sources.ok() ? std::optional(*std::move(sources)) : std::nullopt;
}

absl::StatusOr<Sources> OpenSources(const Batch& batch, const std::shared_ptr<const void>& owner,
                                    const CallContext& call, const Workers& waiters) {
  OpenFiles files(batch, *call.ticket);
  return Gather(batch, owner, [&](std::span<const size_t> positions, Sources& sources) {
    return waiters.ForEach(std::ssize(positions), [&](int64_t item) {
      const size_t i = positions[item];
      absl::StatusOr<SourcePointer> opened =
          OpenStored(std::get<Stored>(batch.sources[i]), call.engine.opener, files, waiters);
      if (!opened.ok())
        return BlameSource(opened.status(), static_cast<int64_t>(i), std::ssize(sources));
      sources[i] = *std::move(opened);
      return absl::OkStatus();
    });
  });
}

}  // namespace tensorslice::server
