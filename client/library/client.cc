#include "tensorslice/client.h"

#include <utility>

#include "absl/time/clock.h"
#include "batch_conversation.h"
#include "client_state.h"
#include "codec/standard.pb.h"
#include "grpc_transport.h"
#include "local_transport.h"
#include "striped_read.h"
#include "tensorslice/internal/random_id.h"
#include "tensorslice/internal/status_macros.h"
#include "wire/convert.h"
#include "wire/message.h"

namespace tensorslice {
namespace {

using client::BatchConversation;
using client::ClientState;
using client::Sink;

// One batch on its way into a sink. The `Outcome` is Results or Manifest. Must not be moved.
template <typename Outcome>
class Fetch {
 public:
  // `batch` must outlive this object.
  Fetch(ClientState& state, const Batch& batch, Sink sink)
      : state_(state), sink_(std::move(sink)), conversation_(state, batch, sink_) {
    if (stripe_count() > 1 && sink_.is_random_access() && !state.servers.is_local())
      conversation_.StopAfter(client::StripedRead::kMinStripeBytes);
  }

  absl::StatusOr<Outcome> Run(const CallOptions& options) && {
    TS_RETURN_IF_ERROR(state_.transport->Run(conversation_, options));
    if (conversation_.has_bytes_left())
      TS_RETURN_IF_ERROR(MakeRest(options).Run(*state_.transport));
    return TakeOutcome();
  }

  // Returns at once, and keeps all that it needs until `done` has been called.
  static void RunAsync(ClientState& state, Batch batch, Sink sink, CallOptions options,
                       Done<Outcome> done) {
    auto owned = std::make_shared<const Batch>(std::move(batch));
    auto self = std::make_shared<Fetch>(state, *owned, std::move(sink));
    auto finish = [owned, self, done = std::move(done)](const absl::Status& status) {
      status.ok() ? done(self->TakeOutcome()) : done(status);
    };
    auto fetch_rest = [self, options, finish = std::move(finish)](const absl::Status& status) {
      if (!status.ok() || !self->conversation_.has_bytes_left()) return finish(status);
      self->MakeRest(options).RunAsync(*self->state_.transport, finish);
    };
    state.transport->RunAsync(self->conversation_, std::move(options), std::move(fetch_rest));
  }

 private:
  Outcome TakeOutcome() {
    if constexpr (std::is_same_v<Outcome, Manifest>) {
      return conversation_.TakeManifest();
    } else {
      return {sink_.TakeTensors(), conversation_.TakeManifest().source_versions};
    }
  }

  int stripe_count() const { return state_.servers.options().stripes; }

  client::StripedRead& MakeRest(const CallOptions& options) {
    return rest_.emplace(conversation_, stripe_count(), options, start_);
  }

  ClientState& state_;
  const absl::Time start_ = absl::Now();
  Sink sink_;
  BatchConversation conversation_;
  std::optional<client::StripedRead> rest_;
};

// A conversation that sends `request` and then the bytes of `data`, and parses the one reply.
class SingleReply final : public client::Conversation {
 public:
  SingleReply(const BufferPool& buffers, const client::Method& method,
              const google::protobuf::Message& request, std::vector<TensorView> data,
              google::protobuf::Message& reply)
      : Conversation(buffers),
        called_(method),
        request_(wire::Serialize(request)),
        data_(std::move(data)),
        reply_(reply) {}

  absl::Status Begin() override {
    progress_.sent = 0;
    has_reply_ = false;
    SetRequests(called_, request_, data_);
    return absl::OkStatus();
  }

  absl::Status OnReply(const grpc::ByteBuffer& reply) override {
    has_reply_ = true;
    return wire::ParseMessage(reply, reply_);
  }

  absl::Status End() override {
    return has_reply_ ? absl::OkStatus()
                      : Error(ErrorReason::kMalformedMessage, "the server sent no reply");
  }

 private:
  const client::Method called_;
  const grpc::ByteBuffer request_;
  const std::vector<TensorView> data_;
  google::protobuf::Message& reply_;
  bool has_reply_ = false;
};

template <typename Reply>
absl::StatusOr<Reply> CallForReply(ClientState& state, const client::Method& method,
                                   const google::protobuf::Message& request,
                                   const CallOptions& options, std::vector<TensorView> data = {}) {
  Reply reply;
  SingleReply conversation(state.buffers, method, request, std::move(data), reply);
  TS_RETURN_IF_ERROR(state.transport->Run(conversation, options));
  return reply;
}

absl::StatusOr<Listing> ListPage(ClientState& state, const ListQuery& query, bool include_skipped,
                                 const CallOptions& options) {
  TS_RETURN_IF_ERROR(wire::CheckText("prefix", query.prefix));
  v1::ListTensorsRequest request;
  request.set_prefix(query.prefix);
  request.set_page_size(query.page_size);
  request.set_page_token(query.page_token);
  request.set_include_skipped(include_skipped);
  request.set_shallow(query.shallow);
  request.set_names_only(query.names_only);
  if (query.join) TS_RETURN_IF_ERROR(wire::Encode(*query.join, *request.mutable_join()));
  TS_ASSIGN_OR_RETURN(const auto reply,
                      CallForReply<v1::ListTensorsResponse>(
                          state, {"/tensorslice.v1.StoreService/ListTensors"}, request, options));
  Listing page = wire::FromProto(reply);
  for (TensorInfo& tensor : page.tensors) tensor.join = query.join;
  return page;
}

enum class Question : uint8_t { kTensor, kTensorWithAllAttributes, kGroup };

absl::StatusOr<v1::TensorInfo> AskAbout(ClientState& state, const Stored& named, Question question,
                                        const CallOptions& options) {
  v1::StoredTensor fields;
  TS_RETURN_IF_ERROR(wire::Encode(named, fields));
  v1::GetTensorInfoRequest request;
  request.set_name(fields.name());
  request.set_version(fields.version());
  if (named.join) request.mutable_join()->Swap(fields.mutable_join());
  request.set_large_attributes(question == Question::kTensorWithAllAttributes);
  request.set_group(question == Question::kGroup);
  TS_ASSIGN_OR_RETURN(auto reply,
                      CallForReply<v1::GetTensorInfoResponse>(
                          state, {"/tensorslice.v1.StoreService/GetTensorInfo"}, request, options));
  return std::move(*reply.mutable_tensor());
}

absl::StatusOr<Tensor> OnlyTensor(absl::StatusOr<Results> results) {
  if (!results.ok()) return results.status();
  return std::move(results->tensors.front());
}

}  // namespace

Client::Client(const std::string& address, const ClientOptions& options)
    : state_(new ClientState{{address, options}}) {
  if (state_->servers.is_local()) {
    state_->transport = std::make_unique<client::LocalTransport>(state_->servers);
  } else {
    state_->transport = std::make_unique<client::GrpcTransport>(state_->servers);
  }
}
Client::~Client() = default;
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;

absl::StatusOr<Tensor> Client::Slice(BatchSource source, SliceOperation slice,
                                     const CallOptions& options) const {
  return OnlyTensor(Run(Batch::Of(std::move(source), std::move(slice)), options));
}

absl::StatusOr<Tensor> Client::Slice(BatchSource source, std::string_view index,
                                     const CallOptions& options) const {
  TS_ASSIGN_OR_RETURN(Steps steps, ParseSteps(index));
  return Read(std::move(source), std::move(steps), options);
}

absl::StatusOr<Tensor> Client::Read(BatchSource source, Steps steps,
                                    const CallOptions& options) const {
  return OnlyTensor(Run(Batch::OfSteps(std::move(source), std::move(steps)), options));
}

absl::StatusOr<Tensor> Client::Generate(const Range& range, const CallOptions& options) const {
  return OnlyTensor(Run(Batch::Of(range), options));
}

absl::StatusOr<Results> Client::Run(const Batch& batch, const CallOptions& options) const {
  return Fetch<Results>(*state_, batch, Sink()).Run(options);
}

void Client::RunAsync(Batch batch, CallOptions options, Done<Results> done) const {
  Fetch<Results>::RunAsync(*state_, std::move(batch), Sink(), std::move(options), std::move(done));
}

absl::StatusOr<Manifest> Client::RunInto(const Batch& batch, std::span<std::byte> out,
                                         const CallOptions& options) const {
  return Fetch<Manifest>(*state_, batch, Sink(out)).Run(options);
}

void Client::RunIntoAsync(Batch batch, std::span<std::byte> out, CallOptions options,
                          Done<Manifest> done) const {
  Fetch<Manifest>::RunAsync(*state_, std::move(batch), Sink(out), std::move(options),
                            std::move(done));
}

absl::StatusOr<Manifest> Client::Stream(const Batch& batch, Receiver receiver,
                                        const CallOptions& options) const {
  return Fetch<Manifest>(*state_, batch, Sink(std::move(receiver))).Run(options);
}

void Client::StreamAsync(Batch batch, Receiver receiver, CallOptions options,
                         Done<Manifest> done) const {
  Fetch<Manifest>::RunAsync(*state_, std::move(batch), Sink(std::move(receiver)),
                            std::move(options), std::move(done));
}

absl::StatusOr<Manifest> Client::Validate(const Batch& batch, const CallOptions& options) const {
  v1::ValidateRequest request;
  TS_ASSIGN_OR_RETURN(*request.mutable_batch(),
                      wire::ToProto(batch, [](const TensorView&) { return false; }));
  TS_ASSIGN_OR_RETURN(const auto reply,
                      CallForReply<v1::ValidateResponse>(
                          *state_, {"/tensorslice.v1.ComputeService/Validate"}, request, options));
  Manifest manifest;
  TS_RETURN_IF_ERROR(wire::AppendPart(reply.manifest(), manifest));
  if (manifest.results.size() == batch.operations.size()) return manifest;
  return Error(ErrorReason::kMalformedMessage,
               "the server's reply is inconsistent: it does not match the batch");
}

absl::StatusOr<TensorInfo> Client::Put(std::string_view name, const TensorView& tensor,
                                       const UploadOptions& upload,
                                       const CallOptions& options) const {
  TS_RETURN_IF_ERROR(wire::CheckText("name", name));
  TS_RETURN_IF_ERROR(wire::CheckText("version", upload.if_version));
  TS_RETURN_IF_ERROR(wire::CheckText("id", upload.id));
  v1::UploadRequest request;
  v1::UploadHeader& header = *request.mutable_header();
  header.set_name(std::string(name));
  *header.mutable_spec() = wire::ToProto(tensor.spec());
  header.set_replace(upload.replace);
  header.set_if_version(upload.if_version);
  header.set_id(upload.id.empty() ? RandomId() : upload.id);
  for (const std::string& dimension : upload.dimension_names) {
    TS_RETURN_IF_ERROR(wire::CheckText("dimension name", dimension));
    header.add_dimension_names(dimension);
  }
  TS_RETURN_IF_ERROR(wire::CheckText("JSON of the attributes", upload.attributes));
  header.set_attributes(upload.attributes);
  TS_ASSIGN_OR_RETURN(
      const auto reply,
      CallForReply<v1::UploadResponse>(
          *state_, {.path = "/tensorslice.v1.StoreService/Upload", .is_unary = false}, request,
          options, {tensor}));
  return wire::FromProto(reply.tensor());
}

absl::StatusOr<TensorInfo> Client::Info(std::string_view name, const CallOptions& options) const {
  TS_ASSIGN_OR_RETURN(const auto info,
                      AskAbout(*state_, {std::string(name)}, Question::kTensor, options));
  return wire::FromProto(info);
}

absl::StatusOr<TensorInfo> Client::Describe(std::string_view name,
                                            const CallOptions& options) const {
  return DescribeSource({std::string(name)}, options);
}

absl::StatusOr<TensorInfo> Client::DescribeSource(const Stored& tensor,
                                                  const CallOptions& options) const {
  TS_ASSIGN_OR_RETURN(const auto reply,
                      AskAbout(*state_, tensor, Question::kTensorWithAllAttributes, options));
  TS_ASSIGN_OR_RETURN(TensorInfo info, wire::FromProto(reply));
  info.join = tensor.join;
  return info;
}

absl::StatusOr<TensorInfo> Client::Concat(std::string_view glob, const JoinAxis& axis,
                                          const CallOptions& options) const {
  return DescribeSource(Stored::Joining({std::string(glob), axis}), options);
}

absl::StatusOr<TensorInfo> Client::Concat(std::vector<Stored> members, const JoinAxis& axis,
                                          const CallOptions& options) const {
  if (members.empty()) return Error(ErrorReason::kInvalidShape, "a join needs a member");
  std::string name = absl::StrFormat("join of %d", members.size());
  return DescribeSource(Stored::Joining({std::move(name), axis, std::move(members)}), options);
}

absl::StatusOr<std::string> Client::GroupAttributes(std::string_view name,
                                                    const CallOptions& options) const {
  TS_ASSIGN_OR_RETURN(const auto info,
                      AskAbout(*state_, {std::string(name)}, Question::kGroup, options));
  return info.attributes();
}

absl::StatusOr<Listing> Client::List(const ListQuery& query, const CallOptions& options) const {
  return ListPage(*state_, query, /*include_skipped=*/false, options);
}

absl::StatusOr<Listing> Client::ListWithSkipped(const ListQuery& query,
                                                const CallOptions& options) const {
  return ListPage(*state_, query, /*include_skipped=*/true, options);
}

absl::Status Client::Remove(const Stored& tensor, const CallOptions& options) const {
  if (tensor.join) return Error(ErrorReason::kReadOnly, "a join cannot be removed");
  TS_RETURN_IF_ERROR(wire::CheckText("name", tensor.name));
  TS_RETURN_IF_ERROR(wire::CheckText("version", tensor.version));
  v1::DeleteTensorRequest request;
  request.set_name(tensor.name);
  request.set_if_version(tensor.version);
  // A removal gets only one attempt, which should go to a server that answers. So a call that can
  // be repeated finds one first.
  CallOptions rest = options;
  if (state_->servers.addresses().size() > 1) {
    const absl::Time start = absl::Now();
    TS_RETURN_IF_ERROR(GetServerInfo(options).status());
    rest.timeout -= absl::Now() - start;
  }
  return CallForReply<v1::DeleteTensorResponse>(
             *state_, {.path = "/tensorslice.v1.StoreService/DeleteTensor", .is_repeatable = false},
             request, rest)
      .status();
}

absl::StatusOr<ServerInfo> Client::GetServerInfo(const CallOptions& options) const {
  TS_ASSIGN_OR_RETURN(const auto reply,
                      CallForReply<v1::GetServerInfoResponse>(
                          *state_, {"/tensorslice.v1.ComputeService/GetServerInfo"},
                          v1::GetServerInfoRequest(), options));
  return wire::FromProto(reply);
}

absl::Status Client::CheckHealth(const CallOptions& options) const {
  TS_ASSIGN_OR_RETURN(
      const auto reply,
      CallForReply<wire::HealthReply>(*state_,
                                      {.path = "/grpc.health.v1.Health/Check",
                                       .is_repeatable = state_->servers.addresses().size() > 1},
                                      wire::HealthRequest(), options));
  if (reply.status() == wire::HealthReply::SERVING) return absl::OkStatus();
  return absl::UnavailableError("the server is not serving");
}

}  // namespace tensorslice
