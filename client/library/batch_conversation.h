#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "conversation.h"
#include "sink.h"
#include "tensorslice/v1/compute.pb.h"

namespace tensorslice::client {

// Runs a batch by the call that suits it: Exchange if its inputs are too large for one message, Run
// if its results are known to be small, and otherwise Stream. The sink sees each byte once, in
// order, however often the stream is resumed.
class BatchConversation final : public Conversation {
 public:
  // All three must outlive the conversation.
  BatchConversation(const BufferPool& buffers, const Batch& batch, Sink& sink)
      : Conversation(buffers), batch_(batch), sink_(sink) {}

  absl::Status Begin() override;
  absl::Status OnReply(const grpc::ByteBuffer& reply) override;
  absl::Status End() override;
  bool CanResume() const override { return call_ == Method::kStream && manifest_.has_value(); }

  // Once the call has succeeded.
  Manifest TakeManifest() { return *std::move(manifest_); }

 private:
  enum class Method : uint8_t { kRun, kStream, kExchange };

  void PinForResuming();
  absl::Status OnRunReply(const grpc::ByteBuffer& reply);
  absl::Status OnStreamReply(const grpc::ByteBuffer& reply);
  bool HasWholeManifest() const;
  absl::Status OnWholeManifest();
  absl::Status Deliver(wire::ByteCursor bytes);

  const Batch& batch_;
  Sink& sink_;
  Method call_ = Method::kStream;
  v1::StreamRequest stream_request_;  // Kept for resuming.

  Manifest arriving_;  // This attempt's.
  bool described_ = false;
  std::optional<Manifest> manifest_;  // The one that the sink has seen.
  int64_t result_ = 0;                // Where the next byte belongs.
  int64_t result_offset_ = 0;
};

}  // namespace tensorslice::client
