#include "open_sources.h"

#include <unordered_set>

#include "server/blob.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/overloaded.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

// Any call may keep this many files open, and open them without a change of thread.
constexpr size_t kFewSources = 16;

// Stands for a stored tensor, and holds no file between reads.
class ReopeningSource final : public Source {
 public:
  ReopeningSource(const Source& source, std::string name, Engine& engine)
      : Source(source.layout(), source.version(), source.strides()),
        name_(std::move(name)),
        engine_(engine) {}

  // A transposition gathers a chunk before it turns it.
  Demand DemandOf(const Plan& /*plan*/) const override {
    return {Work::kRead,
            kMaxReadScratchBytes + kMaxTransferScratchBytes + engine_.buffers.buffer_bytes()};
  }

  absl::Status Run(const Plan& plan, const Backend& backend, ElementRange range,
                   std::span<std::byte> out, const std::stop_token& stop) const override {
    if (stop.stop_requested()) return absl::CancelledError();
    TS_ASSIGN_OR_RETURN(const SourcePointer source, engine_.opener.Open({name_, version()}));
    const Layout& now = source->layout();
    // A writer can keep a file's version, and the plan must never meet another layout.
    if (now.spec != layout().spec || now.axis_order != layout().axis_order ||
        now.byte_order != layout().byte_order || source->strides() != strides()) {
      return Error(ErrorReason::kSourceChanged, "%s changed while it was being read", Quote(name_));
    }
    TS_RETURN_IF_ERROR(source->Run(plan, backend, range, out, stop));
    return source->Verify();
  }

 private:
  const std::string name_;
  Engine& engine_;
};

}  // namespace

std::optional<Sources> OpenSourcesIfBrief(const Batch& batch,
                                          const std::shared_ptr<const void>& owner,
                                          Opener& opener) {
  Sources sources(batch.sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    if (const auto* view = std::get_if<TensorView>(&batch.sources[i])) {
      sources[i] = std::make_shared<MemorySource>(*view, owner);
    } else if (const auto* stored = std::get_if<Stored>(&batch.sources[i])) {
      if (sources.size() <= kFewSources) sources[i] = opener.OpenIfBrief(*stored);
      if (sources[i] == nullptr) return std::nullopt;
    }
  }
  return sources;
}

absl::StatusOr<Sources> OpenSources(const Batch& batch, const std::shared_ptr<const void>& owner,
                                    const CallContext& call) {
  using Opened = absl::StatusOr<SourcePointer>;
  std::unordered_set<const void*> open_files;
  const auto open_stored = [&](const Stored& stored) -> Opened {
    TS_ASSIGN_OR_RETURN(SourcePointer source, call.engine.opener.Open(stored));
    if (batch.sources.size() <= kFewSources || source->open_file() == nullptr ||
        open_files.contains(source->open_file()))
      return source;
    if (open_files.size() >= kFewSources && !call.ticket->Reserve({.open_files = 1}).ok()) {
      if (source->AsChunked() != nullptr)
        return Error(
            ErrorReason::kOutOfResources,
            "the server has no descriptor left for one more file of chunks; read fewer in a batch");
      return std::make_shared<ReopeningSource>(*source, stored.name, call.engine);
    }
    open_files.insert(source->open_file());
    return source;
  };
  const Overloaded open{
      open_stored,
      [&](const TensorView& view) -> Opened { return std::make_shared<MemorySource>(view, owner); },
      [](const TensorSpec&) -> Opened { return nullptr; }};
  Sources sources;
  for (const BatchSource& source : batch.sources) {
    if (call.stop.stop_requested()) return absl::CancelledError();
    Opened opened = std::visit(open, source);
    if (!opened.ok())
      return BlameSource(opened.status(), std::ssize(sources), std::ssize(batch.sources));
    sources.push_back(*std::move(opened));
  }
  return sources;
}

}  // namespace tensorslice::server
