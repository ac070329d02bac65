// Carries the table of calls over gRPC, with the handlers that generated code would use.
#include <grpcpp/support/server_callback.h>

#include "server/call.h"
#include "services.h"
#include "wire/status.h"

namespace tensorslice::server {
namespace {

using grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;

// Made with `new`; deletes itself. gRPC hands over `request` and `reply` if they are
// single messages, and otherwise the reactor reads and writes them.
template <typename Reactor>
class GrpcPeer : public Reactor, private Peer {
 public:
  GrpcPeer(Resources& resources, const Route& route, Context& context, const ByteBuffer* request,
           ByteBuffer* reply)
      : context_(context),
        request_(request),
        reply_(reply),
        call_(route.make({resources, route, *this})) {
    call_->Start();
  }

 private:
  static constexpr bool kReads = requires(Reactor reactor) { reactor.StartRead(nullptr); };
  static constexpr bool kWrites = requires(Reactor reactor) { reactor.StartWrite(nullptr); };

  std::string_view Header(std::string_view name) const override { return HeaderOf(context_, name); }
  std::string Address() const override { return context_.peer(); }
  absl::Time Deadline() const override { return absl::FromChrono(context_.deadline()); }
  absl::Status Cancellation() const override {
    return context_.IsCancelled() ? absl::CancelledError() : absl::OkStatus();
  }
  void Cancel() override { context_.TryCancel(); }
  void SendHeartbeat() override { this->StartSendInitialMetadata(); }

  void Read(ByteBuffer& message) override {
    if constexpr (kReads) return this->StartRead(&message);
    // gRPC lends it as const, and would count it against its quota until the call ends.
    message.Swap(const_cast<ByteBuffer*>(request_));
    call_->OnRead(true);
  }

  void Write(const ByteBuffer& message, bool /*asks_for_range*/) override {
    if constexpr (kWrites) this->StartWrite(&message);
  }

  void Finish(const absl::Status& status, const ByteBuffer* last) override {
    if constexpr (kWrites) {
      if (last != nullptr) return this->StartWriteAndFinish(last, {}, wire::ToGrpc(status));
    } else if (last != nullptr) {
      *reply_ = *last;
    }
    Reactor::Finish(wire::ToGrpc(status));
  }

  // NOLINTBEGIN(modernize-use-override): not every reactor has these two.
  void OnReadDone(bool ok) { call_->OnRead(ok); }
  void OnWriteDone(bool ok) { call_->OnWritten(ok); }
  // NOLINTEND(modernize-use-override)
  void OnCancel() override { call_->OnCancel(); }
  void OnDone() override {
    call_->OnDone();
    delete this;
  }

  // OnCancel and OnDone are brief, so gRPC need not change thread for them.
  bool InternalInlineable() override { return true; }

  Context& context_;
  const ByteBuffer* const request_;
  ByteBuffer* const reply_;
  Call* const call_;
};

class GrpcService final : public grpc::Service {
 public:
  explicit GrpcService(Resources& resources) {
    int position = 0;
    for (const Route& route : Routes()) {
      if (!route.is_for_http()) Add(position++, resources, route);
    }
  }

 private:
  void Add(int position, Resources& resources, const Route& route) {
    using namespace grpc::internal;  // NOLINT(google-build-using-namespace)
    const auto add = [&](RpcMethod::RpcType type, MethodHandler* handler) {
      AddMethod(new RpcServiceMethod(route.path.c_str(), type, nullptr));
      MarkMethodRawCallback(position, handler);
    };
    if (route.declaration->client_streaming() && route.declaration->server_streaming()) {
      add(RpcMethod::BIDI_STREAMING,
          new CallbackBidiHandler<ByteBuffer, ByteBuffer>([&](Context* context) {
            return new GrpcPeer<grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>>(
                resources, route, *context, nullptr, nullptr);
          }));
    } else if (route.declaration->client_streaming()) {
      add(RpcMethod::CLIENT_STREAMING,
          new CallbackClientStreamingHandler<ByteBuffer, ByteBuffer>(
              [&](Context* context, ByteBuffer* reply) {
                return new GrpcPeer<grpc::ServerReadReactor<ByteBuffer>>(resources, route, *context,
                                                                         nullptr, reply);
              }));
    } else if (route.declaration->server_streaming()) {
      add(RpcMethod::SERVER_STREAMING,
          new CallbackServerStreamingHandler<ByteBuffer, ByteBuffer>(
              [&](Context* context, const ByteBuffer* request) {
                return new GrpcPeer<grpc::ServerWriteReactor<ByteBuffer>>(
                    resources, route, *context, request, nullptr);
              }));
    } else {
      add(RpcMethod::NORMAL_RPC,
          new CallbackUnaryHandler<ByteBuffer, ByteBuffer>(
              [&](Context* context, const ByteBuffer* request, ByteBuffer* reply) {
                return new GrpcPeer<grpc::ServerUnaryReactor>(resources, route, *context, request,
                                                              reply);
              }));
    }
  }
};

}  // namespace

std::string_view HeaderOf(const grpc::ServerContextBase& context, std::string_view name) {
  const auto& headers = context.client_metadata();
  const auto found = headers.find({name.data(), name.size()});
  return found == headers.end() ? "" : std::string_view(found->second.data(), found->second.size());
}

std::unique_ptr<grpc::Service> MakeGrpcService(Resources& resources) {
  return std::make_unique<GrpcService>(resources);
}

}  // namespace tensorslice::server
