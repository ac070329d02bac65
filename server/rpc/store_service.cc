#include "receiving_call.h"
#include "tensorslice/v1/store.grpc.pb.h"
#include "wire/convert.h"

namespace tensorslice::server {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;
using grpc::ServerUnaryReactor;
using ReadReactor = grpc::ServerReadReactor<ByteBuffer>;

class UploadCall final : public ReceivingCall<Call<ReadReactor>, v1::UploadRequest> {
 public:
  UploadCall(const IncomingCall& incoming, ByteBuffer& reply)
      : ReceivingCall(incoming), reply_(reply) {
    Begin([this] { return ReadNext(); });
  }

 private:
  absl::Status OnFirstMessage(const ByteBuffer& message) override {
    v1::UploadRequest request;
    TS_RETURN_IF_ERROR(wire::ParseRequest(message, request));
    if (!request.has_header()) {
      return Error(ErrorReason::kMalformedMessage, "the first message's header is not set");
    }
    return Then({Work::kWrite, ReceiveBytes()},
                [this, header = request.header()] { return Open(header); });
  }

  absl::Status Open(const v1::UploadHeader& header) {
    TS_ASSIGN_OR_RETURN(const TensorSpec spec, wire::FromProto(header.spec()));
    const UploadOptions options{header.replace(), header.if_version(), header.id()};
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
    return FinishWith(reply_, wire::Serialize(reply));
  }

  ByteBuffer& reply_;
  std::unique_ptr<Upload> upload_;
};

absl::StatusOr<v1::GetTensorInfoResponse> Handle(Store& store,
                                                 const v1::GetTensorInfoRequest& request) {
  TS_ASSIGN_OR_RETURN(const TensorInfo info, store.Info(request.name()));
  v1::GetTensorInfoResponse reply;
  *reply.mutable_tensor() = wire::ToProto(info);
  return reply;
}

absl::StatusOr<v1::ListTensorsResponse> Handle(Store& store,
                                               const v1::ListTensorsRequest& request) {
  TS_ASSIGN_OR_RETURN(
      const Listing listing,
      store.List({request.prefix(), request.page_size(), request.page_token()},
                 request.include_skipped() ? Skipped::kInclude : Skipped::kLeaveOut));
  return wire::ToProto(listing);
}

absl::StatusOr<v1::DeleteTensorResponse> Handle(Store& store,
                                                const v1::DeleteTensorRequest& request) {
  TS_RETURN_IF_ERROR(store.Delete(request.name(), request.if_version()));
  return v1::DeleteTensorResponse();
}

using RawStoreService = v1::StoreService::WithRawCallbackMethod_Upload<
    v1::StoreService::WithRawCallbackMethod_GetTensorInfo<
        v1::StoreService::WithRawCallbackMethod_ListTensors<
            v1::StoreService::WithRawCallbackMethod_DeleteTensor<v1::StoreService::Service>>>>;

class StoreService final : public RawStoreService {
 public:
  explicit StoreService(Resources& resources) : resources_(resources) {}

  ReadReactor* Upload(CallbackServerContext* context, ByteBuffer* reply) override {
    return new UploadCall({resources_, context, Method::kUpload, Access::kWrite}, *reply);
  }

  ServerUnaryReactor* GetTensorInfo(CallbackServerContext* context, const ByteBuffer* request,
                                    ByteBuffer* reply) override {
    return Serve<v1::GetTensorInfoRequest>(
        {resources_, context, Method::kGetTensorInfo, Access::kRead}, Work::kRead, request, reply);
  }

  ServerUnaryReactor* ListTensors(CallbackServerContext* context, const ByteBuffer* request,
                                  ByteBuffer* reply) override {
    return Serve<v1::ListTensorsRequest>({resources_, context, Method::kListTensors, Access::kRead},
                                         Work::kRead, request, reply);
  }

  ServerUnaryReactor* DeleteTensor(CallbackServerContext* context, const ByteBuffer* request,
                                   ByteBuffer* reply) override {
    return Serve<v1::DeleteTensorRequest>(
        {resources_, context, Method::kDeleteTensor, Access::kWrite}, Work::kWrite, request, reply);
  }

 private:
  template <typename Message>
  ServerUnaryReactor* Serve(const IncomingCall& incoming, Work work, const ByteBuffer* request,
                            ByteBuffer* reply) {
    const auto answer = [this](const Message& parsed) { return Handle(resources_.store, parsed); };
    return new OneStepCall<Message>(incoming, work, request, reply, answer);
  }

  Resources& resources_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeStoreService(Resources& resources) {
  return std::make_unique<StoreService>(resources);
}

}  // namespace tensorslice::server
