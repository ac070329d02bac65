// The compute calls. Each feeds a Request, and converts what comes back.
#include <google/protobuf/arena.h>

#include <vector>

#include "io/processor.h"
#include "server/call.h"
#include "server/request.h"
#include "tensorslice/internal/text.h"
#include "wire/convert.h"
#include "wire/message.h"

namespace tensorslice::server {
namespace {

// A call whose first Message holds a batch.
template <typename Message>
class BatchCall : public Call, protected Request::Sink {
 protected:
  BatchCall(const IncomingCall& incoming, Goal goal)
      : Call(incoming), request_(call(), goal, *this) {}

  Request request_;

 private:
  absl::Status OnRequest() final {
    // Inline tensors are read where the parser put them, so the sources share the arena.
    auto arena = std::make_shared<google::protobuf::Arena>();
    auto& message = static_cast<Message&>(*Message::default_instance().New(arena.get()));
    TS_RETURN_IF_ERROR(TakeRequest(message));
    if (!message.has_batch())
      return Error(ErrorReason::kMalformedMessage, "the first message's batch is not set");
    TS_ASSIGN_OR_RETURN(Batch batch, wire::FromProto(message.batch()));
    OutputRange wanted;
    if constexpr (std::is_same_v<Message, v1::StreamRequest>) {
      wanted.begin = message.offset();
      if (message.end() != 0) wanted.end = message.end();
    }
    request_.Start(std::move(batch), std::move(arena), wanted);
    return absl::OkStatus();
  }
};

class RunCall final : public BatchCall<v1::RunRequest> {
 public:
  explicit RunCall(const IncomingCall& incoming) : BatchCall(incoming, Goal::kCollect) {}

 private:
  absl::Status OnPlanned(const Manifest& manifest) override {
    manifest_ = &manifest;
    if (wire::RunReplyBytes(manifest) <= wire::kMaxReplyBytes) return absl::OkStatus();
    return Error(ErrorReason::kResultTooLarge,
                 "results of %d bytes and their shapes do not fit Run's reply of at most %d; call "
                 "Stream instead",
                 *manifest.ByteCount(), wire::kMaxReplyBytes);
  }

  void OnMessage(OutputMessage output) override {
    parts_.push_back(std::move(output.data));
    request_.OnDelivered(true);
  }

  void OnEnd(absl::StatusOr<OutputMessage> last) override {
    if (!last.ok()) return Fail(last.status());
    RunStep([&] {
      parts_.push_back(std::move(last->data));
      return FinishWith(wire::EncodeRunReply(*manifest_, parts_));
    });
  }

  const Manifest* manifest_ = nullptr;
  std::vector<SharedBytes> parts_;
};

class ValidateCall final : public BatchCall<v1::ValidateRequest> {
 public:
  explicit ValidateCall(const IncomingCall& incoming) : BatchCall(incoming, Goal::kDescribe) {}

 private:
  absl::Status OnPlanned(const Manifest& manifest) override {
    std::vector<v1::Manifest> parts = wire::ToProto(manifest, wire::kMaxReplyBytes);
    *reply_.mutable_manifest() = std::move(parts.front());
    if (parts.size() == 1 && std::cmp_less_equal(reply_.ByteSizeLong(), wire::kMaxReplyBytes))
      return absl::OkStatus();
    return Error(
        ErrorReason::kResultTooLarge,
        "the batch is valid, but describing it takes more than a reply's %s; validate it in parts",
        FormatBytes(wire::kMaxReplyBytes));
  }

  void OnEnd(absl::StatusOr<OutputMessage> last) override {
    last.ok() ? FinishWith(wire::Serialize(reply_)).IgnoreError() : Fail(last.status());
  }

  v1::ValidateResponse reply_;
};

// The manifest's last part travels with the first of the output, and the status with the last, so a
// small result costs one write.
template <typename Message>
class StreamCall : public BatchCall<Message> {
 public:
  explicit StreamCall(const IncomingCall& incoming, Goal goal = Goal::kPlace)
      : BatchCall<Message>(incoming, goal) {}

 protected:
  absl::Status OnPlanned(const Manifest& manifest) override {
    constexpr int64_t kManifestPartBytes = int64_t{512} << 10U;
    manifest_ = wire::ToProto(manifest, kManifestPartBytes);
    return absl::OkStatus();
  }

 private:
  // A client can choose a range only once it has the manifest.
  void OnReadyToPlace(int64_t bytes) final {
    bytes_to_place_ = bytes;
    if (!this->peer().ShouldAskForRange(bytes)) return Place();
    is_asking_ = true;
    WriteNextMessage();
  }

  void Place() { this->request_.Place(this->peer().ClaimRange(bytes_to_place_)); }

  void OnMessage(OutputMessage output) final {
    output_ = std::move(output);
    WriteNextMessage();
  }

  void OnProgress(SummaryProgress progress) final {
    v1::StreamResponse report;
    report.mutable_progress()->set_done(progress.done);
    report.mutable_progress()->set_total(progress.total);
    is_reporting_ = true;
    this->Write(wire::Serialize(report));
  }

  void OnEnd(absl::StatusOr<OutputMessage> last) final {
    has_ended_ = true;
    last.ok() ? OnMessage(*std::move(last)) : this->Fail(last.status());
  }

  bool HasSentManifest() const { return next_part_ == manifest_.size(); }

  void WriteNextMessage() {
    const v1::Manifest* part = HasSentManifest() ? nullptr : &manifest_[next_part_++];
    const OutputMessage output =
        HasSentManifest() ? std::exchange(output_, std::nullopt).value_or(OutputMessage{})
                          : OutputMessage{};
    const grpc::ByteBuffer message = wire::EncodeStreamReply(part, output.offset, output.data);
    if (!HasSentManifest()) return this->Write(message);
    has_ended_ ? this->FinishWith(message).IgnoreError() : this->Write(message, is_asking_);
  }

  void AfterWrite(bool ok) final {
    if (std::exchange(is_reporting_, false)) return this->request_.OnDelivered(ok);
    if (!ok && (is_asking_ || has_ended_)) return this->Fail(absl::CancelledError());
    if (ok && (output_ || !HasSentManifest())) return WriteNextMessage();
    std::exchange(is_asking_, false) ? Place() : this->request_.OnDelivered(ok);
  }

  std::vector<v1::Manifest> manifest_;
  size_t next_part_ = 0;
  std::optional<OutputMessage> output_;  // Waits here while parts of the manifest are written.
  int64_t bytes_to_place_ = 0;
  bool is_asking_ = false;
  bool is_reporting_ = false;
  bool has_ended_ = false;
};

// An exchange plans before it takes any data, so that a bad index does not cost a transfer.
class ExchangeCall final : public StreamCall<v1::ExchangeRequest> {
 public:
  explicit ExchangeCall(const IncomingCall& incoming) : StreamCall(incoming, Goal::kExchange) {}

 private:
  absl::Status OnPlanned(const Manifest& manifest) override {
    TS_RETURN_IF_ERROR(StreamCall::OnPlanned(manifest));
    return call().ticket->Reserve({.memory_bytes = ReceiveBytes()});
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

class ServerInfoCall final : public Call {
 public:
  explicit ServerInfoCall(const IncomingCall& incoming) : Call(incoming) {}

 private:
  absl::Status OnRequest() override {
    v1::GetServerInfoRequest request;
    TS_RETURN_IF_ERROR(TakeRequest(request));
    v1::GetServerInfoResponse info;
    info.set_version(TENSORSLICE_VERSION);
    info.set_device(engine().scheduler.BackendFor(Work::kBrief).Describe());
    info.set_threads(engine().scheduler.compute_threads());
    info.set_processor(io::ProcessorName());
    for (const char* feature :
         {"folders", "joins", "labels", "stripes", "summaries", "text", "views"})
      info.add_features(feature);
    v1::Limits& limits = *info.mutable_limits();
    limits.set_max_request_bytes(wire::kMaxRequestBytes);
    limits.set_max_reply_bytes(wire::kMaxReplyBytes);
    limits.set_max_rank(kMaxRank);
    limits.set_max_operations(wire::kMaxOperations);
    limits.set_max_sources(wire::kMaxSources);
    limits.set_max_list_entries(kMaxListEntries);
    limits.set_max_name_bytes(kMaxNameBytes);
    if (resources().serves_metrics) {
      for (const auto& [name, value] : MetricsOfLoad(resources())) {
        v1::Metric& metric = *info.add_metrics();
        metric.set_name(name);
        metric.set_value(value);
      }
    }
    return FinishWith(wire::Serialize(info));
  }
};

}  // namespace

std::vector<Route> ComputeRoutes() {
  return {
      {"Run", Access::kRead, NewCall<RunCall>},
      {"Stream", Access::kRead, NewCall<StreamCall<v1::StreamRequest>>},
      {"Exchange", Access::kRead, NewCall<ExchangeCall>},
      {"Validate", Access::kRead, NewCall<ValidateCall>},
      {"GetServerInfo", Access::kRead, NewCall<ServerInfoCall>},
  };
}

}  // namespace tensorslice::server
