// The steps that the compute calls share: decode, open, plan, and send the results.
#pragma once

#include <google/protobuf/arena.h>

#include <algorithm>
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

  // A step, once job() exists. It may be on gRPC's thread.
  virtual absl::Status OnPlanned(const Batch& batch) = 0;

  // From the constructor of a call that has its request already.
  template <typename Request, typename OnParsed = void (*)(const Request&)>
  void BeginBatch(const grpc::ByteBuffer& message, OnParsed on_parsed = [](const Request&) {}) {
    const auto prepare = [this, &message, on_parsed] {
      return Prepare<Request>(message, on_parsed);
    };
    this->Begin([&] { return this->template ThenParse<Request>(message, prepare); });
  }

  // A step that parses the call's first message. `on_parsed` sees the request before anything else
  // is done.
  template <typename Request>
  absl::Status Prepare(
      const grpc::ByteBuffer& message,
      absl::FunctionRef<void(const Request&)> on_parsed = [](const Request&) {}) {
    // Inline tensors are read where the parser put them, so the sources share the arena.
    const auto arena = std::make_shared<google::protobuf::Arena>();
    auto& request = static_cast<Request&>(*Request::default_instance().New(arena.get()));
    TS_RETURN_IF_ERROR(wire::ParseRequest(message, request));
    // gRPC lends it as const, and would count it against its quota until the call ends.
    const_cast<grpc::ByteBuffer&>(message).Clear();
    if (!request.has_batch()) {
      return Error(ErrorReason::kMalformedMessage, "the first message's batch is not set");
    }
    on_parsed(request);
    TS_ASSIGN_OR_RETURN(Batch decoded, wire::FromProto(request.batch()));
    const auto batch = std::make_shared<const Batch>(std::move(decoded));

    const auto plan = [this, batch, arena]() -> absl::Status {
      TS_ASSIGN_OR_RETURN(Sources sources, OpenSources(*batch, arena, this->resources().store));
      TS_ASSIGN_OR_RETURN(Job job, Job::Make(*batch, std::move(sources)));
      job_ = std::make_shared<Job>(std::move(job));
      return OnPlanned(*batch);
    };
    return OpeningBlocks(*batch, this->resources().store) ? this->ThenUnlessSwamped(Pool::kIo, plan)
                                                          : plan();
  }

  Job& job() const { return *job_; }

  // The memory that the results take, if the writer holds on to `chunks` of them at most.
  int64_t ResultBytes(int64_t chunks) const {
    const BufferPool& buffers = this->resources().buffers;
    const int64_t bytes = job_->byte_count();
    if (bytes <= buffers.buffer_bytes()) return buffers.Footprint(bytes) + job_->ScratchBytes();
    return std::min(chunks, bytes / buffers.buffer_bytes() + 1) * buffers.buffer_bytes() +
           int64_t{ResultStream::kWindow} * job_->ScratchBytes();
  }

  // A step. A change of thread costs more than a quick job's work, so that is done here and now.
  absl::Status AdmitAndStartResults(ChunkWriter& writer, int64_t offset, int64_t chunks) {
    const Pool pool = PoolFor(*job_, this->resources().scheduler.backend());
    if (pool != Pool::kCompute || !job_->IsQuick()) {
      return this->ThenInTurn(pool, ResultBytes(chunks),
                              [this, &writer, offset] { return StartResults(writer, offset); });
    }
    TS_RETURN_IF_ERROR(this->Reserve(ResultBytes(chunks)));
    MakeResults(writer, offset).StartHere();
    return absl::OkStatus();
  }

  // A step, once their memory is reserved.
  absl::Status StartResults(ChunkWriter& writer, int64_t offset) {
    MakeResults(writer, offset).Start();
    return absl::OkStatus();
  }

  ResultStream& results() const { return *results_; }

 private:
  ResultStream& MakeResults(ChunkWriter& writer, int64_t offset) {
    Resources& resources = this->resources();
    results_ = std::make_shared<ResultStream>(job_, offset, resources.scheduler, resources.buffers,
                                              this->ticket(), writer, this->stop_token());
    return *results_;
  }

  std::shared_ptr<Job> job_;
  std::shared_ptr<ResultStream> results_;
};

// The writing half of Stream and Exchange. The manifest's last part travels with the first chunk,
// and the status with the last, so a small result costs one write.
template <typename Reactor>
class StreamingCall : public BatchCall<Reactor>, private ChunkWriter {
 protected:
  using BatchCall<Reactor>::BatchCall;

  // Once the job is planned.
  ChunkWriter& MakeWriter() {
    constexpr int64_t kManifestPartBytes = int64_t{512} << 10U;
    manifest_ = wire::ToProto(this->job().manifest(), kManifestPartBytes);
    return *this;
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
    this->BeforeWrite(message_);
    if (chunk.last) {
      this->StartWriteAndFinish(&message_, grpc::WriteOptions(), grpc::Status::OK);
    } else {
      this->StartWrite(&message_);
    }
  }

  void OnWriteDone(bool ok) final {
    this->AfterWrite();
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
