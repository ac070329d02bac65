#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <utility>

#include "absl/time/clock.h"
#include "listen_check.h"
#include "services.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "wire/convert.h"
#include "wire/runtime.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxIdleBuffers = 64;

void Configure(grpc::ServerBuilder& builder) {
  // Otherwise a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(wire::kMaxRequestBytes);
  // gRPC puts no bound on what a compressed message may expand to.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

}  // namespace

struct Server::Parts {
  Parts(const ServerOptions& options, const Backend& backend, Store& store)
      : resources{store, options.spool_directory, BufferPool(options.chunk_bytes, kMaxIdleBuffers),
                  Scheduler(backend,
                            options.threads > 0 ? options.threads : Scheduler::AllowedCores())} {}

  Resources resources;
  std::unique_ptr<grpc::Service> compute_service = MakeComputeService(resources);
  std::unique_ptr<grpc::Service> store_service = MakeStoreService(resources);
  std::unique_ptr<grpc::Server> grpc_server;
  std::string address;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const Backend& backend, Store& store) {
  if (options.chunk_bytes < kMinChunkBytes || options.chunk_bytes > kMaxChunkBytes) {
    return Error(ErrorReason::kLimitExceeded, "a chunk may have from %s to %s, not %s",
                 FormatBytes(kMinChunkBytes), FormatBytes(kMaxChunkBytes),
                 FormatBytes(options.chunk_bytes));
  }
  TS_RETURN_IF_ERROR(CheckCanListen(options.listen));
  wire::KeepGrpcRunning();
  auto parts = std::make_unique<Parts>(options, backend, store);

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder);
  int port = 0;
  builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(parts->compute_service.get());
  builder.RegisterService(parts->store_service.get());
  parts->grpc_server = builder.BuildAndStart();
  if (!parts->grpc_server) {
    return absl::UnavailableError(absl::StrFormat("cannot listen on %s", Quote(options.listen)));
  }
  for (const char* service : {"tensorslice.v1.ComputeService", "tensorslice.v1.StoreService"}) {
    parts->grpc_server->GetHealthCheckService()->SetServingStatus(service, true);
  }

  const std::string& listen = options.listen;
  parts->address = listen.starts_with("unix:")
                       ? listen
                       : listen.substr(0, listen.rfind(':') + 1) + std::to_string(port);
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() { Shutdown(absl::ZeroDuration()); }

const std::string& Server::address() const { return parts_->address; }

void Server::Shutdown(absl::Duration grace) {
  parts_->grpc_server->GetHealthCheckService()->Shutdown();
  parts_->grpc_server->Shutdown(absl::ToChronoTime(absl::Now() + grace));
}

}  // namespace tensorslice::server
