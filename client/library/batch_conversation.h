#pragma once

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "client_state.h"
#include "conversation.h"
#include "sink.h"
#include "tensorslice/v1/compute.pb.h"

namespace tensorslice::client {

// Runs a batch by the call that suits it: Exchange if its inputs are too large for one message, Run
// if its results are known or expected to be small, and otherwise Stream. The sink sees each byte
// once, in order, however often the stream is resumed.
class BatchConversation final : public Conversation {
 public:
  // All three arguments must outlive the conversation.
  BatchConversation(ClientState& state, const Batch& batch, Sink& sink)
      : Conversation(state.buffers), state_(state), batch_(&batch), sink_(sink) {}

  // Lets the conversation succeed once it has the first `bytes` of the results, if its call can
  // stop there.
  void StopAfter(int64_t bytes) { end_ = bytes; }
  bool has_bytes_left() const { return progress_.received < progress_.to_receive; }

  // Returns a conversation for more of the same results, into the same sink. This conversation must
  // have succeeded, and must outlive the new one.
  std::unique_ptr<BatchConversation> Stripe(int lane, int64_t begin, int64_t end) const;

  absl::Status Begin() override;
  absl::Status OnReply(const grpc::ByteBuffer& reply) override;
  absl::Status OnPlaced(std::span<const std::byte> memory) override;
  absl::Status End() override;
  bool AdaptToError(const absl::Status& error) override;

  // Returns the manifest of the results. Call it once, after the call has succeeded.
  Manifest TakeManifest() {
    assert(manifest_.has_value());
    return *std::move(manifest_);
  }

 private:
  absl::Status CopySourcesThatTheSinkOverwrites();

  // Returns whether the results are known or expected to be small enough for one Run reply.
  bool ShouldUseRun() const;
  void RememberSize(bool is_small);

  // Makes a resumed call ask for the versions of the sources that the first attempt read.
  void PinVersions(v1::Batch& batch) const;
  absl::Status OnRunReply(const grpc::ByteBuffer& reply);
  absl::Status OnStreamReply(const grpc::ByteBuffer& reply);
  bool HasWholeManifest() const;
  absl::Status OnWholeManifest();

  // Hands the next `bytes` to the sink, cut at the boundaries between results.
  absl::Status Deliver(wire::ByteCursor bytes);

  // Returns the offset at which this conversation has all that it wants.
  int64_t EndOffset() const { return std::min(end_.value_or(INT64_MAX), progress_.to_receive); }

  ClientState& state_;
  const Batch* batch_;  // Points to the caller's batch, or else to `protected_batch_`.
  // If the sink overwrites any sources, this is the batch with `source_copies_` in their place.
  std::optional<Batch> protected_batch_;
  std::vector<Buffer> source_copies_;
  Sink& sink_;
  std::optional<int64_t> end_;
  bool too_large_for_run_ = false;  // Set once the server has refused a Run for its size.

  // The present attempt. An Exchange starts again at offset 0, and so repeats
  // bytes that the sink has seen.
  Manifest arriving_manifest_;
  bool has_whole_manifest_ = false;
  int64_t next_offset_ = 0;  // The offset that the next chunk must have.

  // What the sink has seen, over all attempts.
  std::optional<Manifest> manifest_;
  int64_t result_ = 0;  // The result that the next byte belongs to.
  int64_t result_offset_ = 0;
};

}  // namespace tensorslice::client
