#include "server/call.h"
#include "tensorslice/internal/text.h"
#include "wire/convert.h"
#include "wire/message.h"

namespace tensorslice::server {
namespace {

absl::StatusOr<UploadSpec> SpecOf(const v1::UploadHeader& header) {
  if (header.members().empty()) return wire::FromProto(header.spec());
  if (header.has_spec())
    return Error(ErrorReason::kMalformedMessage, "an upload has a spec or members, not both");
  std::vector<format::KeyedSpec> members;
  for (const v1::UploadMember& member : header.members()) {
    const absl::StatusOr<TensorSpec> spec = wire::FromProto(member.spec());
    TS_RETURN_IF_ERROR(WithContext(spec.status(), "key " + Quote(member.key())));
    members.push_back({member.key(), *spec});
  }
  return members;
}

class UploadCall final : public Call {
 public:
  explicit UploadCall(const IncomingCall& incoming) : Call(incoming) {}

 private:
  absl::Status OnRequest() override {
    v1::UploadRequest request;
    TS_RETURN_IF_ERROR(TakeRequest(request));
    if (!request.has_header()) {
      return Error(ErrorReason::kMalformedMessage, "the first message's header is not set");
    }
    return Then({Work::kWrite, ReceiveBytes()},
                [this, header = request.header()] { return Open(header); });
  }

  absl::Status Open(const v1::UploadHeader& header) {
    TS_ASSIGN_OR_RETURN(const UploadSpec spec, SpecOf(header));
    has_members_ = !header.members().empty();
    const UploadOptions options{header.replace(),
                                header.if_version(),
                                header.id(),
                                {header.dimension_names().begin(), header.dimension_names().end()},
                                header.attributes()};
    TS_ASSIGN_OR_RETURN(upload_, resources().store.BeginUpload(header.name(), spec, options));
    return ReadNext();
  }

  absl::Status OnData(std::span<const wire::ByteCursor::Piece> pieces) override {
    return upload_->Append(pieces);
  }

  absl::Status OnEndOfData() override {
    TS_ASSIGN_OR_RETURN(const TensorInfo info, upload_->Commit());
    v1::UploadResponse reply;
    *reply.mutable_tensor() = wire::ToProto(info);
    if (has_members_) reply.mutable_tensor()->clear_spec();
    return FinishWith(wire::Serialize(reply));
  }

  std::unique_ptr<Upload> upload_;
  bool has_members_ = false;
};

Work WorkOf(const Store& store, const v1::GetTensorInfoRequest& request) {
  return store.WorkToOpen(
      {request.group() ? request.name() + '/' : request.name(), "", wire::JoinOf(request)});
}

Work WorkOf(const Store& store, const v1::ListTensorsRequest& request) {
  return request.has_join() ? store.WorkToOpen({"", "", wire::JoinOf(request)})
                            : store.WorkToList(request.prefix());
}

absl::StatusOr<v1::GetTensorInfoResponse> Handle(Resources& resources,
                                                 const v1::GetTensorInfoRequest& request) {
  const Stored named{request.name(), request.version(), wire::JoinOf(request)};
  const Workers& waiters = resources.engine.scheduler.WaitersFor(WorkOf(resources.store, request));
  v1::GetTensorInfoResponse reply;
  if (request.group()) {
    TS_ASSIGN_OR_RETURN(const format::Labels labels, resources.store.LabelsOfGroup(named, waiters));
    reply.mutable_tensor()->set_attributes(*labels.attributes);
    reply.mutable_tensor()->set_attribute_types(labels.attribute_types);
    for (const std::string& field : labels.fields) reply.mutable_tensor()->add_fields(field);
    for (const std::string& name : labels.dimension_names)
      reply.mutable_tensor()->add_dimension_names(name);
    for (const std::string& name : labels.netcdf_dimension_names)
      reply.mutable_tensor()->add_netcdf_dimension_names(name);
    return reply;
  }
  TS_ASSIGN_OR_RETURN(
      const TensorInfo info,
      resources.store.Info(
          named, request.large_attributes() ? Attributes::kAll : Attributes::kSmall, waiters));
  *reply.mutable_tensor() = wire::ToProto(info);
  return reply;
}

absl::StatusOr<v1::ListTensorsResponse> Handle(Resources& resources,
                                               const v1::ListTensorsRequest& request) {
  TS_ASSIGN_OR_RETURN(const Listing listing,
                      resources.store.List(
                          {request.prefix(), request.page_size(), request.page_token(),
                           request.shallow(), request.names_only(), wire::JoinOf(request)},
                          request.include_skipped() ? Skipped::kInclude : Skipped::kLeaveOut,
                          resources.engine.scheduler.WaitersFor(WorkOf(resources.store, request))));
  return wire::ToProto(listing);
}

absl::StatusOr<v1::DeleteTensorResponse> Handle(Resources& resources,
                                                const v1::DeleteTensorRequest& request) {
  TS_RETURN_IF_ERROR(resources.store.Delete(request.name(), request.if_version()));
  return v1::DeleteTensorResponse();
}

Work WorkOf(const Store& /*store*/, const v1::DeleteTensorRequest& /*request*/) {
  return Work::kWrite;
}

// A call that one of the functions above answers, beginning on a thread for `kWork`.
template <typename Message, Work kWork>
class OneStepCall final : public Call {
 public:
  explicit OneStepCall(const IncomingCall& incoming) : Call(incoming) {}

 private:
  absl::Status OnRequest() override {
    return Then({kWork}, [this]() -> absl::Status {
      TS_RETURN_IF_ERROR(TakeRequest(request_));
      const Work work = WorkOf(resources().store, request_);
      return work == kWork ? Answer() : Then({work}, [this] { return Answer(); });
    });
  }

  absl::Status Answer() {
    TS_ASSIGN_OR_RETURN(const auto answer, Handle(resources(), request_));
    const grpc::ByteBuffer reply = wire::Serialize(answer);
    TS_RETURN_IF_ERROR(
        call().ticket->Reserve({.memory_bytes = static_cast<int64_t>(reply.Length())}));
    return FinishWith(reply);
  }

  Message request_;
};

}  // namespace

std::vector<Route> StoreRoutes() {
  return {
      {"Upload", Access::kWrite, NewCall<UploadCall>},
      {"GetTensorInfo", Access::kRead, NewCall<OneStepCall<v1::GetTensorInfoRequest, Work::kRead>>},
      {"ListTensors", Access::kRead, NewCall<OneStepCall<v1::ListTensorsRequest, Work::kRead>>},
      {"DeleteTensor", Access::kWrite, NewCall<OneStepCall<v1::DeleteTensorRequest, Work::kWrite>>},
  };
}

}  // namespace tensorslice::server
