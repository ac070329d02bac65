#include <algorithm>
#include <optional>

#include "batch_call.h"
#include "intake.h"
#include "server/inputs.h"
#include "services.h"
#include "tensorslice/internal/text.h"
#include "tensorslice/v1/compute.grpc.pb.h"

namespace tensorslice::server {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;
using WriteReactor = grpc::ServerWriteReactor<ByteBuffer>;
using BidiReactor = grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>;

absl::Status RefuseBareSpecs(const Batch& batch) {
  for (int64_t i = 0; i < std::ssize(batch.sources); ++i) {
    if (!std::holds_alternative<TensorSpec>(batch.sources[i])) continue;
    return BlameSource(Error(ErrorReason::kMalformedMessage,
                             "a source with a spec and no bytes is only for Validate and Exchange"),
                       i, std::ssize(batch.sources));
  }
  return absl::OkStatus();
}

class RunCall final : public BatchCall<ServerUnaryReactor>, private ChunkWriter {
 public:
  RunCall(const Arrival& arrival, const ByteBuffer& request, ByteBuffer& reply)
      : BatchCall(arrival), reply_(reply) {
    BeginBatch<v1::RunRequest>(request);
  }

 private:
  absl::Status OnPlanned(const Batch& batch) override {
    TS_RETURN_IF_ERROR(RefuseBareSpecs(batch));
    if (wire::RunReplyBytes(job().manifest()) > wire::kMaxReplyBytes) {
      return Error(ErrorReason::kResultTooLarge,
                   "results of %d bytes and their shapes do not fit Run's reply of at most %d; "
                   "call Stream instead",
                   job().byte_count(), wire::kMaxReplyBytes);
    }
    return AdmitAndStartResults(*this, 0, /*chunks=*/wire::kMaxReplyBytes);
  }

  void Write(OutputChunk chunk) override {
    chunks_.push_back(std::move(chunk.data));
    if (chunk.last) {
      Do([this] { return Reply(reply_, wire::EncodeRunReply(job().manifest(), chunks_)); });
    } else {
      results().OnWritten(true);
    }
  }

  void Abort(const absl::Status& error) override { Fail(error); }

  ByteBuffer& reply_;
  std::vector<SharedBytes> chunks_;
};

class ValidateCall final : public BatchCall<ServerUnaryReactor> {
 public:
  ValidateCall(const Arrival& arrival, const ByteBuffer& request, ByteBuffer& reply)
      : BatchCall(arrival), reply_(reply) {
    BeginBatch<v1::ValidateRequest>(request);
  }

 private:
  absl::Status OnPlanned(const Batch& /*batch*/) override {
    std::vector<v1::Manifest> parts = wire::ToProto(job().manifest(), wire::kMaxReplyBytes);
    v1::ValidateResponse reply;
    *reply.mutable_manifest() = std::move(parts.front());
    if (parts.size() > 1 || std::cmp_greater(reply.ByteSizeLong(), wire::kMaxReplyBytes)) {
      return Error(ErrorReason::kResultTooLarge,
                   "the batch is valid, but describing it takes more than a reply's %s; "
                   "validate it in parts",
                   FormatBytes(wire::kMaxReplyBytes));
    }
    return Reply(reply_, wire::Serialize(reply));
  }

  ByteBuffer& reply_;
};

class StreamCall final : public StreamingCall<WriteReactor> {
 public:
  StreamCall(const Arrival& arrival, const ByteBuffer& request) : StreamingCall(arrival) {
    BeginBatch<v1::StreamRequest>(
        request, [this](const v1::StreamRequest& parsed) { offset_ = parsed.offset(); });
  }

 private:
  absl::Status OnPlanned(const Batch& batch) override {
    TS_RETURN_IF_ERROR(RefuseBareSpecs(batch));
    for (const BatchSource& source : batch.sources) {
      const auto* stored = std::get_if<Stored>(&source);
      if (offset_ != 0 && stored != nullptr && stored->version.empty()) {
        return Error(ErrorReason::kInvalidOffset,
                     "resuming at an offset needs the version of the stored source %s",
                     Quote(stored->name));
      }
    }
    if (offset_ < 0 || offset_ > job().byte_count()) {
      return Error(ErrorReason::kInvalidOffset, "offset %d is not within the results' %d bytes",
                   offset_, job().byte_count());
    }
    return AdmitAndStartResults(MakeWriter(), offset_, ResultStream::kWindow);
  }

  int64_t offset_ = 0;
};

// Plans before it takes any data, so that a bad index does not cost a transfer.
class ExchangeCall final : public Intake<StreamingCall<BidiReactor>, v1::ExchangeRequest> {
 public:
  explicit ExchangeCall(const Arrival& arrival) : Intake(arrival) {
    Begin([this] { return ReadNext(); });
  }

 private:
  absl::Status OnFirstMessage(const ByteBuffer& message) override {
    return Prepare<v1::ExchangeRequest>(message);
  }

  absl::Status OnPlanned(const Batch& batch) override {
    TS_RETURN_IF_ERROR(Reserve(resources().intake_bytes + Inputs::MemoryFor(batch.sources) +
                               ResultBytes(ResultStream::kWindow)));
    return ThenUnlessSwamped(Pool::kIo, [this, sources = batch.sources]() -> absl::Status {
      TS_ASSIGN_OR_RETURN(inputs_, Inputs::Make(sources, resources().spool_directory));
      TS_RETURN_IF_ERROR(resources().admission->ReserveSpool(*ticket(), inputs_->spool_bytes()));
      return ReadNext();
    });
  }

  absl::Status OnData(std::span<const wire::ByteCursor::Piece> pieces) override {
    for (const auto piece : pieces) TS_RETURN_IF_ERROR(inputs_->Append(piece));
    return absl::OkStatus();
  }

  absl::Status OnEndOfData() override {
    TS_RETURN_IF_ERROR(std::move(*inputs_).SupplyTo(job()));
    return StartResults(MakeWriter(), 0);
  }

  std::optional<Inputs> inputs_;
};

ServerInfo Describe(const Scheduler& scheduler) {
  return {.version = TENSORSLICE_VERSION,
          .device = scheduler.backend().Describe(),
          .threads = scheduler.compute_threads(),
          .limits = {.max_request_bytes = wire::kMaxRequestBytes,
                     .max_reply_bytes = wire::kMaxReplyBytes,
                     .max_rank = kMaxRank,
                     .max_operations = wire::kMaxOperations,
                     .max_sources = wire::kMaxSources,
                     .max_list_entries = kMaxListEntries,
                     .max_name_bytes = kMaxNameBytes}};
}

using RawComputeService =
    v1::ComputeService::WithRawCallbackMethod_Run<v1::ComputeService::WithRawCallbackMethod_Stream<
        v1::ComputeService::WithRawCallbackMethod_Exchange<
            v1::ComputeService::WithRawCallbackMethod_Validate<
                v1::ComputeService::WithRawCallbackMethod_GetServerInfo<
                    v1::ComputeService::Service>>>>>;

class ComputeService final : public RawComputeService {
 public:
  explicit ComputeService(Resources& resources) : resources_(resources) {}

  ServerUnaryReactor* Run(CallbackServerContext* context, const ByteBuffer* request,
                          ByteBuffer* reply) override {
    return new RunCall({resources_, *context, Method::kRun}, *request, *reply);
  }

  WriteReactor* Stream(CallbackServerContext* context, const ByteBuffer* request) override {
    return new StreamCall({resources_, *context, Method::kStream}, *request);
  }

  BidiReactor* Exchange(CallbackServerContext* context) override {
    return new ExchangeCall({resources_, *context, Method::kExchange});
  }

  ServerUnaryReactor* Validate(CallbackServerContext* context, const ByteBuffer* request,
                               ByteBuffer* reply) override {
    return new ValidateCall({resources_, *context, Method::kValidate}, *request, *reply);
  }

  ServerUnaryReactor* GetServerInfo(CallbackServerContext* context, const ByteBuffer* request,
                                    ByteBuffer* reply) override {
    const auto answer = [this](const v1::GetServerInfoRequest&) {
      return absl::StatusOr<v1::GetServerInfoResponse>(
          wire::ToProto(Describe(resources_.scheduler)));
    };
    return Answer<v1::GetServerInfoRequest>({resources_, *context, Method::kGetServerInfo},
                                            /*blocks=*/false, *request, *reply, answer);
  }

 private:
  Resources& resources_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeComputeService(Resources& resources) {
  return std::make_unique<ComputeService>(resources);
}

}  // namespace tensorslice::server
