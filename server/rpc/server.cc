#include "server/server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>

#include <algorithm>
#include <future>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "credentials.h"
#include "readings.h"
#include "server/acceptor.h"
#include "server/allowance.h"
#include "server/http_endpoint.h"
#include "server/periodic.h"
#include "server/usage.h"
#include "services.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "wire/convert.h"
#include "wire/runtime.h"

namespace tensorslice::server {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);
constexpr absl::Duration kHeartbeat = absl::Seconds(1);
constexpr absl::Duration kHousekeepingPeriod = absl::Seconds(1);

size_t MaxIdleBuffers(const ServerOptions& options) {
  return std::min<int64_t>(64, options.memory_limit / 16 / options.chunk_bytes);
}

// What a client may send ahead on one call. Left to size this itself, gRPC takes a busy machine for
// a long link, and then buffers tens of megabytes whenever the disk pauses.
int64_t ReceiveWindow(const ServerOptions& options) {
  return std::clamp<int64_t>(options.memory_limit / 256, 4 << 20, 16 << 20);
}

// A proxy such as nginx cannot ping, so it can tell a frozen server from a slow call only if a slow
// call is never silent. Call::heartbeat_ does the rest.
void SetHeartbeat(const ServerOptions& options, grpc::ServerBuilder& builder) {
  const auto milliseconds = [](absl::Duration time) {
    return static_cast<int>(absl::ToInt64Milliseconds(time));
  };
  const int patience = milliseconds(std::max(2 * options.stall_timeout, absl::Seconds(20)));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, milliseconds(kHeartbeat));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, patience);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", patience);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

void SetTransportLimits(const ServerOptions& options, grpc::ServerBuilder& builder) {
  constexpr int kMaxHeaderBytes = 16 << 10;
  constexpr int kHandshakeMilliseconds = 20'000;
  constexpr int kPingMilliseconds = 5'000;

  // gRPC buffers a whole message before anyone can admit it or see its size. Near this quota it
  // narrows its windows, and past it, it cancels calls.
  grpc::ResourceQuota quota;
  quota.Resize(std::max(options.memory_limit / 2, wire::kMaxRequestBytes * 5 / 4));
  builder.SetResourceQuota(quota);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(ReceiveWindow(options)));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  builder.SetMaxReceiveMessageSize(wire::kMaxRequestBytes);
  // gRPC puts no bound on what a compressed message may expand to.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);

  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_METADATA_SIZE, kMaxHeaderBytes);
  builder.AddChannelArgument("grpc.absolute_max_metadata_size", kMaxHeaderBytes);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kPingMilliseconds);
  if (options.max_connection_age > absl::ZeroDuration()) {
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(absl::ToInt64Milliseconds(options.max_connection_age)));
  }
}

void WarnOfExposure(const Credentials& credentials, Log& log) {
  const auto warn = [&log](const char* text) { log.Write(LogLevel::kWarning, text); };
  if (!credentials.has_tls()) warn("listening beyond loopback without TLS; see --tls-cert");
  if (credentials.tokens() == nullptr)
    warn("listening beyond loopback without tokens; see --token-file");
  if (wire::GrpcHasKnownFaults()) {
    log.Write(
        LogLevel::kWarning,
        "listening beyond loopback on a gRPC with known remote faults; use the container image",
        {{"grpc", grpc::Version()}});
  }
}

}  // namespace

absl::StatusOr<ServerOptions> Complete(ServerOptions options) {
  const Allowance allowance = WithinControlGroups(MachineAllowance());
  if (options.threads == 0) options.threads = allowance.cores;
  if (options.memory_limit == 0) {
    options.memory_limit = std::max(allowance.memory_bytes / 2, kMinMemoryLimit);
  }
  if (!options.spool_limit) {
    // Without the directory there is no limit to set, and the first spool will say what is wrong.
    std::error_code error;
    const auto disk = std::filesystem::space(options.spool_directory, error);
    options.spool_limit = error ? 0 : static_cast<int64_t>(disk.available / 2);
  }
  if (options.memory_limit < kMinMemoryLimit) {
    return Error(ErrorReason::kLimitExceeded, "--memory-limit must be at least %s, not %s",
                 FormatBytes(kMinMemoryLimit), FormatBytes(options.memory_limit));
  }
  if (options.chunk_bytes < kMinChunkBytes || options.chunk_bytes > kMaxChunkBytes) {
    return Error(ErrorReason::kLimitExceeded, "a chunk may have from %s to %s, not %s",
                 FormatBytes(kMinChunkBytes), FormatBytes(kMaxChunkBytes),
                 FormatBytes(options.chunk_bytes));
  }
  return options;
}

class Server::Parts {
 public:
  Parts(const ServerOptions& options, const Backend& backend, Store& store, Log& log)
      : resources{store,
                  log,
                  nullptr,
                  options.spool_directory,
                  BufferPool(options.chunk_bytes, MaxIdleBuffers(options)),
                  StallWatch(absl::Ceil(options.stall_timeout, kTick) / kTick),
                  StallWatch(kHeartbeat / kTick),
                  2 * ReceiveWindow(options),
                  {},
                  {},
                  std::make_shared<Admission>(AdmissionLimits{.memory_bytes = options.memory_limit,
                                                              .spool_bytes = *options.spool_limit}),
                  Scheduler(backend, options.threads)} {}

  absl::Status Start(const ServerOptions& options) {
    TS_RETURN_IF_ERROR(credentials.Load(options.tls, options.token_file, resources.log));
    resources.tokens = credentials.tokens();
    TS_ASSIGN_OR_RETURN(Listener listener, Listener::Open(options.listen));
    std::optional<Listener> http_listener;
    if (!options.metrics_listen.empty()) {
      TS_ASSIGN_OR_RETURN(Listener opened, Listener::Open(options.metrics_listen));
      http_listener.emplace(std::move(opened));
    }
    if (!listener.is_private()) WarnOfExposure(credentials, resources.log);
    TS_RETURN_IF_ERROR(StartGrpc(options));

    ticker = Periodically(kTick, [this] {
      resources.stalls.Tick();
      resources.heartbeats.Tick();
      resources.admission->Review(absl::Now());
    });
    housekeeper = Periodically(kHousekeepingPeriod, [this] {
      credentials.Reload(resources.log);
      TrimMemoryAbove(resources.admission->memory_limit());
    });
    // Twice the timeout, so that a stalled call is cancelled before its connection is.
    acceptor.emplace(
        std::move(listener), 2 * options.stall_timeout, [this](int listening, int descriptor) {
          grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
          connection.listener_fd = listening;
          connection.fd = descriptor;
          entrance->HandleNewConnection(&connection);
        });
    readings = ReadingsOf(resources, credentials, *acceptor, ready);
    if (http_listener) {
      http.emplace(*std::move(http_listener),
                   [this](std::string_view path) { return AnswerHttp(path); });
    }
    return absl::OkStatus();
  }

  Credentials credentials;
  Resources resources;
  std::atomic<bool> ready = true;
  std::unique_ptr<grpc::Service> compute_service = MakeComputeService(resources);
  std::unique_ptr<grpc::Service> store_service = MakeStoreService(resources);
  std::unique_ptr<grpc::CallbackGenericService> reflection_service =
      MakeReflectionService(resources);
  std::unique_ptr<grpc::Server> grpc_server;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance;
  std::jthread ticker;
  std::jthread housekeeper;
  std::optional<Acceptor> acceptor;
  std::vector<Reading> readings;
  std::optional<HttpEndpoint> http;

 private:
  absl::Status StartGrpc(const ServerOptions& options) {
    wire::KeepGrpcRunning();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    SetTransportLimits(options, builder);
    SetHeartbeat(options, builder);
    entrance = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        credentials.ForConnections());
    builder.RegisterService(compute_service.get());
    builder.RegisterService(store_service.get());
    builder.RegisterCallbackGenericService(reflection_service.get());
    grpc_server = builder.BuildAndStart();
    if (!grpc_server)
      return absl::InternalError("gRPC did not start; GRPC_VERBOSITY=ERROR shows why");
    for (const char* service : kServiceNames) {
      grpc_server->GetHealthCheckService()->SetServingStatus(service, true);
    }
    return absl::OkStatus();
  }

  HttpReply AnswerHttp(std::string_view path) const {
    if (path == "/metrics") return {200, resources.metrics.Render(readings)};
    if (path == "/livez") return {200, "live\n"};
    if (path == "/readyz")
      return ready ? HttpReply{200, "ready\n"} : HttpReply{503, "shutting down\n"};
    return {404, "the paths are /metrics, /livez and /readyz\n"};
  }
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const Backend& backend, Store& store,
                                                      Log& log) {
  TS_ASSIGN_OR_RETURN(const ServerOptions complete, Complete(options));
  auto parts = std::make_unique<Parts>(complete, backend, store, log);
  TS_RETURN_IF_ERROR(parts->Start(complete));
  log.Write(LogLevel::kInfo, "serving",
            {{"address", parts->acceptor->listener().address()},
             {"version", TENSORSLICE_VERSION},
             {"device", backend.Describe()},
             {"threads", std::to_string(complete.threads)},
             {"memory_limit", FormatBytes(complete.memory_limit)}});
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() { Shutdown(absl::ZeroDuration()); }

const std::string& Server::address() const { return parts_->acceptor->listener().address(); }

std::string Server::metrics_address() const { return parts_->http ? parts_->http->address() : ""; }

void Server::BecomeUnready() {
  parts_->ready = false;
  parts_->grpc_server->GetHealthCheckService()->Shutdown();
}

// gRPC waits for health watches, for idle clients to acknowledge a ping and, even past its
// deadline, for a write to a frozen client. So once the calls are over, or out of time, the sockets
// are closed.
void Server::Shutdown(absl::Duration grace) {
  using std::chrono_literals::operator""ms;
  BecomeUnready();
  parts_->acceptor->Stop();
  const auto deadline = absl::ToChronoTime(absl::Now() + grace);
  const auto closed =
      std::async(std::launch::async, [&] { parts_->grpc_server->Shutdown(deadline); });
  while (parts_->resources.counts.live_calls > 0 && std::chrono::system_clock::now() < deadline) {
    std::this_thread::sleep_for(10ms);
  }
  if (closed.wait_for(1000ms) != std::future_status::ready) parts_->acceptor->Disconnect();
}

}  // namespace tensorslice::server
