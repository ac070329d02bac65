// Reflection, for tools such as grpcurl. gRPC's own service holds a thread for as long as a stream
// is open, and cannot ask for a token.
#include <google/protobuf/descriptor.pb.h>

#include <set>

#include "codec/reflection.pb.h"
#include "error_descriptors.h"
#include "services.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "wire/message.h"
#include "wire/status.h"

namespace tensorslice::server {
namespace {

namespace reflection = grpc::reflection::v1alpha;
using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using Inquiry = reflection::ServerReflectionRequest;
using Response = reflection::ServerReflectionResponse;

constexpr int64_t kMaxQuestionBytes = 8 << 10;
constexpr int64_t kBytesOfAStream = 64 << 10;

// Adds `file` and all that it imports, except those in `added`.
void AddFile(const FileDescriptor& file, std::set<const FileDescriptor*>& added, Response& reply) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto description;
  file.CopyTo(&description);
  reply.mutable_file_descriptor_response()->add_file_descriptor_proto(
      description.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) AddFile(*file.dependency(i), added, reply);
}

// Returns whether `pool` has what `question` asks about. No message of ours has an extension.
bool DescribeFrom(const DescriptorPool& pool, const Inquiry& question, Response& reply) {
  if (const std::string& type = question.all_extension_numbers_of_type();
      pool.FindMessageTypeByName(type) != nullptr) {
    reply.mutable_all_extension_numbers_response()->set_base_type_name(type);
    return true;
  }
  const FileDescriptor* file =
      question.has_file_by_filename()
          ? pool.FindFileByName(question.file_by_filename())
          : pool.FindFileContainingSymbol(question.file_containing_symbol());
  if (file == nullptr) return false;
  std::set<const FileDescriptor*> added;
  AddFile(*file, added, reply);
  return true;
}

absl::Status Reflect(const Inquiry& question, Response& reply) {
  if (question.has_list_services()) {
    auto& list = *reply.mutable_list_services_response();
    list.add_service()->set_name("grpc.reflection.v1alpha.ServerReflection");
    for (const char* name : kServiceNames) list.add_service()->set_name(name);
    return absl::OkStatus();
  }
  for (const DescriptorPool* pool : {DescriptorPool::generated_pool(), &ErrorDescriptors()}) {
    if (DescribeFrom(*pool, question, reply)) return absl::OkStatus();
  }
  return absl::NotFoundError("there is no such file, symbol or extension");
}

// Answers one question after another, and deletes itself at the end. A refusal is sent as an answer
// first, because some tools read only those.
class ReflectionCall final : public grpc::ServerGenericBidiReactor {
 public:
  ReflectionCall(Resources& resources, const grpc::ServerContextBase& context)
      : resources_(resources), context_(context), ticket_(resources.engine.admission->Issue()) {
    refusal_ = ticket_->Reserve({.memory_bytes = kBytesOfAStream});
    OnWriteDone(true);
  }

 private:
  void OnReadDone(bool ok) override {
    refusal_ =
        resources_.credentials.CheckToken(HeaderOf(context_, "authorization"), Access::kRead);
    if (!ok) return Finish(wire::ToGrpc(refusal_));
    Response reply;
    if (refusal_.ok() && message_.Length() > kMaxQuestionBytes) {
      refusal_ =
          absl::ResourceExhaustedError("a question may have " + FormatBytes(kMaxQuestionBytes));
    }
    if (refusal_.ok()) refusal_ = wire::ParseMessage(message_, *reply.mutable_original_request());
    reply.set_valid_host(reply.original_request().host());
    if (const absl::Status error =
            refusal_.ok() ? Reflect(reply.original_request(), reply) : refusal_;
        !error.ok()) {
      reply.mutable_error_response()->set_error_code(static_cast<int>(error.code()));
      reply.mutable_error_response()->set_error_message(wire::TextOf(error));
    }
    message_ = wire::Serialize(reply);
    StartWrite(&message_);
  }

  void OnWriteDone(bool ok) override {
    message_.Clear();
    (ok && refusal_.ok()) ? StartRead(&message_) : Finish(wire::ToGrpc(refusal_));
  }

  void OnDone() override { delete this; }

  const Resources& resources_;
  const grpc::ServerContextBase& context_;
  const std::shared_ptr<Ticket> ticket_;
  absl::Status refusal_;
  grpc::ByteBuffer message_;
};

class ReflectionService final : public grpc::CallbackGenericService {
 public:
  explicit ReflectionService(Resources& resources) : resources_(resources) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    for (const char* version : {"v1", "v1alpha"}) {
      if (context->method() ==
          absl::StrFormat("/grpc.reflection.%s.ServerReflection/ServerReflectionInfo", version)) {
        return new ReflectionCall(resources_, *context);
      }
    }
    return CallbackGenericService::CreateReactor(context);
  }

 private:
  Resources& resources_;
};

}  // namespace

std::unique_ptr<grpc::CallbackGenericService> MakeReflectionService(Resources& resources) {
  return std::make_unique<ReflectionService>(resources);
}

}  // namespace tensorslice::server
