#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "conversation.h"
#include "sink.h"
#include "size_history.h"
#include "tensorslice/v1/compute.pb.h"

namespace tensorslice::client {

// Runs a batch by the call that suits it: Exchange if its inputs are too large for one message, Run
// if its results are known or expected to be small, and otherwise Stream. The sink sees each byte
// once, in order, however often the stream is resumed.
class BatchConversation final : public Conversation {
 public:
  // All four must outlive the conversation.
  BatchConversation(const BufferPool& buffers, SizeHistory& sizes, const Batch& batch, Sink& sink)
      : Conversation(buffers), sizes_(sizes), batch_(&batch), sink_(sink) {}

  absl::Status Begin() override;
  absl::Status OnReply(const grpc::ByteBuffer& reply) override;
  absl::Status End() override;
  bool HasRemedyFor(const absl::Status& error) override;

  // Once the call has succeeded.
  Manifest TakeManifest() { return *std::move(manifest_); }

 private:
  absl::Status CopySourcesThatTheSinkOverwrites();
  bool SuitsRun() const;
  void NoteSize(bool is_small);
  void PinVersions(v1::Batch& batch) const;
  absl::Status OnRunReply(const grpc::ByteBuffer& reply);
  absl::Status OnStreamReply(const grpc::ByteBuffer& reply);
  bool HasWholeManifest() const;
  absl::Status OnWholeManifest();
  absl::Status Deliver(wire::ByteCursor bytes);

  SizeHistory& sizes_;
  const Batch* batch_;  // The caller's, or else `protected_batch_`.
  std::optional<Batch> protected_batch_;
  std::vector<Buffer> source_copies_;
  Sink& sink_;
  bool too_large_for_run_ = false;

  Manifest arriving_;  // This attempt's.
  bool described_ = false;
  int64_t next_offset_ = 0;  // An Exchange starts again at 0, and repeats what the sink has seen.
  std::optional<Manifest> manifest_;  // The one that the sink has seen.
  int64_t result_ = 0;                // Where the next byte belongs.
  int64_t result_offset_ = 0;
};

}  // namespace tensorslice::client
