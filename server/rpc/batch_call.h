// The steps that the compute calls share: decode, open, plan, and send the results.
#pragma once

#include <google/protobuf/arena.h>

#include <memory>
#include <utility>
#include <vector>

#include "call.h"
#include "server/job.h"
#include "server/result_stream.h"
#include "wire/convert.h"

namespace tensorslice::server {

// Takes a request from its bytes to a job.
template <typename Reactor>
class BatchCall : public Call<Reactor> {
 protected:
  using Call<Reactor>::Call;

  // A step, once job() exists. It runs on an I/O thread if a source is stored, and otherwise on a
  // compute thread.
  virtual absl::Status OnPlanned(const Batch& batch) = 0;

  // The first step. `on_parsed` sees the request before anything else is done.
  template <typename Request>
  absl::Status Prepare(
      const grpc::ByteBuffer& message,
      absl::FunctionRef<void(const Request&)> on_parsed = [](const Request&) {}) {
    // Inline tensors are read where the parser put them, so the sources share the arena.
    const auto arena = std::make_shared<google::protobuf::Arena>();
    auto& request = static_cast<Request&>(*Request::default_instance().New(arena.get()));
    TS_RETURN_IF_ERROR(wire::ParseRequest(message, request));
    if (!request.has_batch()) {
      return Error(ErrorReason::kMalformedMessage, "the first message's batch is not set");
    }
    on_parsed(request);
    TS_ASSIGN_OR_RETURN(Batch decoded, wire::FromProto(request.batch()));
    const auto batch = std::make_shared<const Batch>(std::move(decoded));

    // A change of thread costs more than a small call's work, so the rest needs no other.
    const Pool pool = HasStoredSource(*batch) ? Pool::kIo : Pool::kCompute;
    return this->Then(pool, [this, batch, arena]() -> absl::Status {
      TS_ASSIGN_OR_RETURN(Sources sources, OpenSources(*batch, arena, this->resources().store));
      TS_ASSIGN_OR_RETURN(Job job, Job::Make(*batch, std::move(sources)));
      job_ = std::make_shared<Job>(std::move(job));
      return OnPlanned(*batch);
    });
  }

  Job& job() const { return *job_; }

  // A step, on an I/O thread if the job blocks.
  absl::Status StartResults(ChunkWriter& writer, int64_t offset) {
    Resources& resources = this->resources();
    results_ = std::make_shared<ResultStream>(job_, offset, resources.scheduler, resources.buffers,
                                              writer, this->stop_token());
    results_->Start();
    return absl::OkStatus();
  }

  ResultStream& results() const { return *results_; }

 private:
  std::shared_ptr<Job> job_;
  std::shared_ptr<ResultStream> results_;
};

// The writing half of Stream and Exchange. The manifest's last part travels with the first chunk,
// and the status with the last, so a small result costs one write.
template <typename Reactor>
class StreamingCall : public BatchCall<Reactor>, private ChunkWriter {
 protected:
  using BatchCall<Reactor>::BatchCall;

  // A step, on an I/O thread if the job blocks.
  absl::Status SendResults(int64_t offset) {
    constexpr int64_t kManifestPartBytes = int64_t{512} << 10U;
    manifest_ = wire::ToProto(this->job().manifest(), kManifestPartBytes);
    return this->StartResults(*this, offset);
  }

 private:
  void Write(OutputChunk chunk) final {
    chunk_ = std::move(chunk);
    WriteNextMessage();
  }

  void Abort(const absl::Status& error) final { this->Fail(error); }

  void WriteNextMessage() {
    const v1::Manifest* part = next_part_ < manifest_.size() ? &manifest_[next_part_++] : nullptr;
    const OutputChunk chunk =
        next_part_ == manifest_.size() ? *std::exchange(chunk_, std::nullopt) : OutputChunk{};
    message_ = wire::EncodeStreamReply(part, chunk.offset, chunk.data);
    if (chunk.last) {
      this->StartWriteAndFinish(&message_, grpc::WriteOptions(), grpc::Status::OK);
    } else {
      this->StartWrite(&message_);
    }
  }

  void OnWriteDone(bool ok) final {
    message_.Clear();
    if (ok && chunk_) {
      WriteNextMessage();
    } else {
      this->results().OnWritten(ok);
    }
  }

  std::vector<v1::Manifest> manifest_;
  size_t next_part_ = 0;
  std::optional<OutputChunk> chunk_;  // Waiting for the manifest.
  grpc::ByteBuffer message_;
};

}  // namespace tensorslice::server
