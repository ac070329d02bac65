// The compute calls. Each feeds a Request, and converts what comes back.
#include <google/protobuf/arena.h>

#include <optional>
#include <vector>

#include "receiving_call.h"
#include "server/request.h"
#include "tensorslice/internal/text.h"
#include "tensorslice/v1/compute.grpc.pb.h"
#include "wire/convert.h"

namespace tensorslice::server {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;
using WriteReactor = grpc::ServerWriteReactor<ByteBuffer>;
using BidiReactor = grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>;

// A step that passes the call on to `request`.
template <typename Message>
absl::Status ParseAndStart(const ByteBuffer& bytes, Request& request) {
  // Inline tensors are read where the parser put them, so the sources share the arena.
  auto arena = std::make_shared<google::protobuf::Arena>();
  auto& message = static_cast<Message&>(*Message::default_instance().New(arena.get()));
  TS_RETURN_IF_ERROR(wire::ParseRequest(bytes, message));
  // gRPC lends it as const, and would count it against its quota until the call ends.
  const_cast<ByteBuffer&>(bytes).Clear();
  if (!message.has_batch())
    return Error(ErrorReason::kMalformedMessage, "the first message's batch is not set");
  TS_ASSIGN_OR_RETURN(Batch batch, wire::FromProto(message.batch()));
  int64_t offset = 0;
  if constexpr (std::is_same_v<Message, v1::StreamRequest>) offset = message.offset();
  request.Start(std::move(batch), std::move(arena), offset);
  return absl::OkStatus();
}

class RunCall final : public Call<ServerUnaryReactor>, private Request::Sink {
 public:
  RunCall(const IncomingCall& incoming, const ByteBuffer& bytes, ByteBuffer& reply)
      : Call(incoming), reply_(reply) {
    Begin([&] {
      return ThenParse<v1::RunRequest>(
          bytes, [&] { return ParseAndStart<v1::RunRequest>(bytes, request_); });
    });
  }

 private:
  absl::Status OnPlanned(const Manifest& manifest) override {
    manifest_ = &manifest;
    if (wire::RunReplyBytes(manifest) <= wire::kMaxReplyBytes) return absl::OkStatus();
    return Error(ErrorReason::kResultTooLarge,
                 "results of %d bytes and their shapes do not fit Run's reply of at most %d; call "
                 "Stream instead",
                 *manifest.ByteCount(), wire::kMaxReplyBytes);
  }

  void OnChunk(OutputChunk chunk) override {
    chunks_.push_back(std::move(chunk.data));
    request_.OnDelivered(true);
  }

  void OnEnd(absl::StatusOr<OutputChunk> last) override {
    if (!last.ok()) return Fail(last.status());
    RunStep([&] {
      chunks_.push_back(std::move(last->data));
      return FinishWith(reply_, wire::EncodeRunReply(*manifest_, chunks_));
    });
  }

  ByteBuffer& reply_;
  Request request_{call(), Goal::kCollect, *this};
  const Manifest* manifest_ = nullptr;
  std::vector<SharedBytes> chunks_;
};

class ValidateCall final : public Call<ServerUnaryReactor>, private Request::Sink {
 public:
  ValidateCall(const IncomingCall& incoming, const ByteBuffer& bytes, ByteBuffer& reply)
      : Call(incoming), reply_(reply) {
    Begin([&] {
      return ThenParse<v1::ValidateRequest>(
          bytes, [&] { return ParseAndStart<v1::ValidateRequest>(bytes, request_); });
    });
  }

 private:
  absl::Status OnPlanned(const Manifest& manifest) override {
    std::vector<v1::Manifest> parts = wire::ToProto(manifest, wire::kMaxReplyBytes);
    *response_.mutable_manifest() = std::move(parts.front());
    if (parts.size() == 1 && std::cmp_less_equal(response_.ByteSizeLong(), wire::kMaxReplyBytes))
      return absl::OkStatus();
    return Error(
        ErrorReason::kResultTooLarge,
        "the batch is valid, but describing it takes more than a reply's %s; validate it in parts",
        FormatBytes(wire::kMaxReplyBytes));
  }

  void OnEnd(absl::StatusOr<OutputChunk> last) override {
    last.ok() ? FinishWith(reply_, wire::Serialize(response_)).IgnoreError() : Fail(last.status());
  }

  ByteBuffer& reply_;
  Request request_{call(), Goal::kDescribe, *this};
  v1::ValidateResponse response_;
};

// The writing half of Stream and Exchange. The manifest's last part travels with the first chunk,
// and the status with the last, so a small result costs one write.
template <typename Reactor>
class SendingCall : public Call<Reactor>, protected Request::Sink {
 protected:
  SendingCall(const IncomingCall& incoming, Goal goal)
      : Call<Reactor>(incoming), request_(this->call(), goal, *this) {}

  absl::Status OnPlanned(const Manifest& manifest) override {
    constexpr int64_t kManifestPartBytes = int64_t{512} << 10U;
    manifest_ = wire::ToProto(manifest, kManifestPartBytes);
    return absl::OkStatus();
  }

  Request request_;

 private:
  void OnChunk(OutputChunk chunk) final {
    chunk_ = std::move(chunk);
    WriteNextMessage();
  }

  void OnEnd(absl::StatusOr<OutputChunk> last) final {
    has_ended_ = true;
    last.ok() ? OnChunk(*std::move(last)) : this->Fail(last.status());
  }

  void WriteNextMessage() {
    const v1::Manifest* part = next_part_ < manifest_.size() ? &manifest_[next_part_++] : nullptr;
    const OutputChunk chunk =
        next_part_ == manifest_.size() ? *std::exchange(chunk_, std::nullopt) : OutputChunk{};
    message_ = wire::EncodeStreamReply(part, chunk.offset, chunk.data);
    this->BeforeWrite(message_);
    if (has_ended_ && !chunk_)
      return this->StartWriteAndFinish(&message_, grpc::WriteOptions(), grpc::Status::OK);
    this->StartWrite(&message_);
  }

  void OnWriteDone(bool ok) final {
    this->AfterWrite();
    message_.Clear();
    if (ok && chunk_) return WriteNextMessage();
    has_ended_ ? this->Fail(absl::CancelledError()) : request_.OnDelivered(ok);
  }

  std::vector<v1::Manifest> manifest_;
  size_t next_part_ = 0;
  std::optional<OutputChunk> chunk_;  // It waits here while parts of the manifest are written.
  bool has_ended_ = false;
  ByteBuffer message_;
};

class StreamCall final : public SendingCall<WriteReactor> {
 public:
  StreamCall(const IncomingCall& incoming, const ByteBuffer& bytes)
      : SendingCall(incoming, Goal::kStream) {
    Begin([&] {
      return ThenParse<v1::StreamRequest>(
          bytes, [&] { return ParseAndStart<v1::StreamRequest>(bytes, request_); });
    });
  }
};

// It plans before it takes any data, so that a bad index does not cost a transfer.
class ExchangeCall final : public ReceivingCall<SendingCall<BidiReactor>, v1::ExchangeRequest> {
 public:
  explicit ExchangeCall(const IncomingCall& incoming) : ReceivingCall(incoming, Goal::kExchange) {
    Begin([this] { return ReadNext(); });
  }

 private:
  absl::Status OnFirstMessage(const ByteBuffer& bytes) override {
    return ParseAndStart<v1::ExchangeRequest>(bytes, request_);
  }

  absl::Status OnPlanned(const Manifest& manifest) override {
    TS_RETURN_IF_ERROR(SendingCall::OnPlanned(manifest));
    return this->call().ticket->Reserve({.memory_bytes = ReceiveBytes()});
  }

  void OnReadyForInputs() override { ReadNext().IgnoreError(); }

  absl::Status OnData(std::span<const wire::ByteCursor::Piece> pieces) override {
    for (const auto piece : pieces) TS_RETURN_IF_ERROR(request_.Append(piece));
    return absl::OkStatus();
  }

  absl::Status OnEndOfData() override {
    request_.EndInputs();
    return absl::OkStatus();
  }
};

ServerInfo Describe(const Scheduler& scheduler) {
  return {.version = TENSORSLICE_VERSION,
          .device = scheduler.BackendFor(Work::kBrief).Describe(),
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
    return new RunCall({resources_, context, Method::kRun, Access::kRead}, *request, *reply);
  }

  WriteReactor* Stream(CallbackServerContext* context, const ByteBuffer* request) override {
    return new StreamCall({resources_, context, Method::kStream, Access::kRead}, *request);
  }

  BidiReactor* Exchange(CallbackServerContext* context) override {
    return new ExchangeCall({resources_, context, Method::kExchange, Access::kRead});
  }

  ServerUnaryReactor* Validate(CallbackServerContext* context, const ByteBuffer* request,
                               ByteBuffer* reply) override {
    return new ValidateCall({resources_, context, Method::kValidate, Access::kRead}, *request,
                            *reply);
  }

  ServerUnaryReactor* GetServerInfo(CallbackServerContext* context, const ByteBuffer* request,
                                    ByteBuffer* reply) override {
    const auto answer = [this](const v1::GetServerInfoRequest&) {
      return absl::StatusOr<v1::GetServerInfoResponse>(
          wire::ToProto(Describe(resources_.engine.scheduler)));
    };
    return new OneStepCall<v1::GetServerInfoRequest>(
        {resources_, context, Method::kGetServerInfo, Access::kRead}, Work::kBrief, request, reply,
        answer);
  }

 private:
  Resources& resources_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeComputeService(Resources& resources) {
  return std::make_unique<ComputeService>(resources);
}

}  // namespace tensorslice::server
