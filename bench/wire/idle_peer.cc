#include "idle_peer.h"

#include <grpcpp/grpcpp.h>

#include <iostream>
#include <stdexcept>

#include "tensorslice/v1/compute.grpc.pb.h"

namespace tensorslice::bench {
namespace {

constexpr size_t kReplyBytes = 1024;

class IdleService final : public v1::ComputeService::CallbackService {
  grpc::ServerUnaryReactor* Run(grpc::CallbackServerContext* context,
                                const v1::RunRequest* /*request*/,
                                v1::RunResponse* reply) override {
    reply->add_results()->mutable_data()->resize(kReplyBytes);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }
};

}  // namespace

void ServeIdly() {
  IdleService service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterService(&service)
                          .BuildAndStart();
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
}

std::function<void()> ConnectToIdlePeer(const std::string& address) {
  const std::shared_ptr stub =
      v1::ComputeService::NewStub(grpc::CreateChannel(address, grpc::InsecureChannelCredentials()));
  return [stub] {
    grpc::ClientContext context;
    v1::RunResponse reply;
    const grpc::Status status = stub->Run(&context, v1::RunRequest(), &reply);
    if (!status.ok() || reply.results(0).data().size() != kReplyBytes) {
      throw std::runtime_error("the idle peer failed: " + status.error_message());
    }
  };
}

}  // namespace tensorslice::bench
