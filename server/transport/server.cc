#include "server/server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include <algorithm>
#include <future>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "grpc/services.h"
#include "http/transport.h"
#include "local/transport.h"
#include "server/allowance.h"
#include "server/call.h"
#include "server/periodic.h"
#include "server/usage.h"
#include "settings.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "wire/runtime.h"

namespace tensorslice::server {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);
constexpr absl::Duration kHousekeepingPeriod = absl::Seconds(1);
constexpr absl::Duration kFileIdleTime = absl::Seconds(3);

BufferPool PoolOfMessages(const ServerOptions& options) {
  return BufferPool(
      {.buffer_bytes = options.chunk_bytes,
       .max_idle_bytes = std::min<int64_t>(64 * options.chunk_bytes, options.memory_limit / 16)});
}

std::vector<std::string> MethodNames() {
  std::vector<std::string> names;
  for (const Route& route : Routes()) names.emplace_back(route.method);
  return names;
}

void WarnOfExposure(const Credentials& credentials, bool exposes_grpc, Log& log) {
  const auto warn = [&log](const char* text) { log.Write(LogLevel::kWarning, text); };
  if (!credentials.has_tls()) warn("listening beyond loopback without TLS; see --tls-cert");
  if (!credentials.has_tokens()) warn("listening beyond loopback without tokens; see --token-file");
  if (exposes_grpc && wire::GrpcHasKnownFaults()) {
    log.Write(
        LogLevel::kWarning,
        "listening beyond loopback on a gRPC with known remote faults; use the container image",
        {{"grpc", grpc::Version()}});
  }
}

absl::StatusOr<std::optional<Listener>> ListenIfAsked(const std::string& address) {
  if (address.empty()) return std::nullopt;
  return Listener::Open(address);
}

class RunningServer final : public Server {
 public:
  RunningServer(const ServerOptions& options, const Backend& backend,
                std::shared_ptr<Admission> admission, std::unique_ptr<Store> store, Log& log)
      : store_(std::move(store)),
        resources_{
            .store = *store_,
            .log = log,
            .credentials = credentials_,
            .stalls = StallWatch(absl::Ceil(options.stall_timeout, kTick) / kTick),
            .heartbeats = StallWatch(kHeartbeat / kTick),
            .receive_window = ReceiveWindow(options),
            .client_memories = ClientMemories(options.shared_memory_limit.value_or(0)),
            .serves_metrics = !options.metrics_listen.empty(),
            .metrics = Metrics(MethodNames()),
            .engine = {
                *store_, options.spool_directory, PoolOfMessages(options), std::move(admission),
                [this](absl::Duration wait) { resources_.metrics.CountQueueWait(wait); },
                Scheduler(backend, options.threads, store_->WorkToList("") == Work::kFetch)}} {}

  ~RunningServer() override {
    if (acceptor_) Shutdown(absl::ZeroDuration());
  }

  absl::Status Listen(const ServerOptions& options) {
    TS_RETURN_IF_ERROR(credentials_.Load(options.tls, options.token_file, resources_.log));
    TS_ASSIGN_OR_RETURN(Listener listener, Listener::Open(options.listen));
    TS_ASSIGN_OR_RETURN(auto metrics_listener, ListenIfAsked(options.metrics_listen));
    TS_ASSIGN_OR_RETURN(auto http_listener, ListenIfAsked(options.http_listen));
    if (!listener.is_private() || (http_listener && !http_listener->is_private()))
      WarnOfExposure(credentials_, /*exposes_grpc=*/!listener.is_private(), resources_.log);
    if (!options.local_listen.empty()) {
      TS_ASSIGN_OR_RETURN(local_, LocalTransport::Start(options.local_listen, options.threads,
                                                        2 * options.stall_timeout, resources_));
    }
    TS_RETURN_IF_ERROR(StartGrpc(options));

    ticker_ = Periodically(kTick, [this] {
      resources_.stalls.Tick();
      resources_.heartbeats.Tick();
      if (local_) local_->Tick();
      resources_.engine.admission->ReviewQueue(absl::Now());
      resources_.engine.scheduler.ReplaceStuckThreads();
    });
    housekeeper_ = Periodically(kHousekeepingPeriod, [this] {
      credentials_.Reload(resources_.log);
      store_->CloseFilesUnusedSince(absl::Now() - kFileIdleTime);
      TrimMemoryAbove(resources_.engine.admission->limits().memory_bytes);
    });
    // A connection gets twice the timeout, so that a stalled call is cancelled before its
    // connection is.
    acceptor_.emplace(
        std::move(listener), 2 * options.stall_timeout, [this](int listening, int descriptor) {
          grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
          connection.listener_fd = listening;
          connection.fd = descriptor;
          grpc_acceptor_->HandleNewConnection(&connection);
        });
    sampled_metrics_ = SampledMetricsOf(resources_, *acceptor_);
    if (http_listener) http_ = StartHttpTransport(*std::move(http_listener), options, resources_);
    if (metrics_listener)
      metrics_ = StartMetricsEndpoint(*std::move(metrics_listener), resources_, sampled_metrics_);
    return absl::OkStatus();
  }

  const std::string& address() const override { return acceptor_->listener().address(); }
  std::string metrics_address() const override { return metrics_ ? metrics_->address() : ""; }
  std::string http_address() const override { return http_ ? http_->address() : ""; }

  void BecomeUnready() override {
    resources_.is_ready = false;
    grpc_->GetHealthCheckService()->Shutdown();
  }

  // gRPC waits for health watches, for idle clients to acknowledge a ping and, even past its
  // deadline, for a write to a frozen client. So once the calls are over, or out of time, the
  // sockets are closed.
  void Shutdown(absl::Duration grace) override {
    using std::chrono_literals::operator""ms;
    BecomeUnready();
    acceptor_->Stop();
    if (local_) local_->Stop();
    if (http_) http_->Stop();
    const auto deadline = absl::ToChronoTime(absl::Now() + grace);
    const auto closed = std::async(std::launch::async, [&] { grpc_->Shutdown(deadline); });
    while (resources_.counts.live_calls > 0 && std::chrono::system_clock::now() < deadline)
      std::this_thread::sleep_for(10ms);
    if (closed.wait_for(1000ms) != std::future_status::ready) acceptor_->Disconnect();
  }

 private:
  absl::Status StartGrpc(const ServerOptions& options) {
    wire::KeepGrpcRunning();
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    ConfigureTransport(options, builder);
    grpc_acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        credentials_.ForConnections());
    builder.RegisterService(service_.get());
    builder.RegisterCallbackGenericService(reflection_.get());
    grpc_ = builder.BuildAndStart();
    if (!grpc_) return absl::InternalError("gRPC did not start; GRPC_VERBOSITY=ERROR shows why");
    for (const char* name : kServiceNames)
      grpc_->GetHealthCheckService()->SetServingStatus(name, true);
    return absl::OkStatus();
  }

  std::unique_ptr<Store> store_;
  Credentials credentials_;
  Resources resources_;
  std::unique_ptr<grpc::Service> service_ = MakeGrpcService(resources_);
  std::unique_ptr<grpc::CallbackGenericService> reflection_ = MakeReflectionService(resources_);
  std::unique_ptr<grpc::Server> grpc_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> grpc_acceptor_;
  std::unique_ptr<LocalTransport> local_;
  std::jthread ticker_;
  std::jthread housekeeper_;
  std::optional<Acceptor> acceptor_;
  std::vector<SampledMetric> sampled_metrics_;
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<HttpServer> metrics_;
};

}  // namespace

absl::StatusOr<ServerOptions> WithDefaults(ServerOptions options) {
  const Allowance allowance = WithinControlGroups(MachineAllowance());
  if (options.threads == 0) options.threads = allowance.cores;
  if (options.memory_limit == 0) {
    options.memory_limit = std::max(allowance.memory_bytes / 2, kMinMemoryLimit);
  }
  if (!options.shared_memory_limit) options.shared_memory_limit = allowance.memory_bytes / 2;
  options.store.cores = allowance.cores;
  options.store.idle_files = std::clamp<int64_t>(MaxDescriptors() / 8, 1, options.store.idle_files);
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
  if (options.store.cache_bytes > options.memory_limit) {
    return Error(ErrorReason::kLimitExceeded,
                 "--cache-size is %s, and must be within the --memory-limit of %s",
                 FormatBytes(*options.store.cache_bytes), FormatBytes(options.memory_limit));
  }
  if (options.chunk_bytes < kMinChunkBytes || options.chunk_bytes > kMaxChunkBytes) {
    return Error(ErrorReason::kLimitExceeded, "a chunk may have from %s to %s, not %s",
                 FormatBytes(kMinChunkBytes), FormatBytes(kMaxChunkBytes),
                 FormatBytes(options.chunk_bytes));
  }
  return options;
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const Backend& backend, Log& log) {
  TS_ASSIGN_OR_RETURN(const ServerOptions complete, WithDefaults(options));
  // Connections may take three quarters of the descriptors, and each open file may be a mapping.
  const auto admission = std::make_shared<Admission>(
      AdmissionLimits{.memory_bytes = complete.memory_limit,
                      .spool_bytes = *complete.spool_limit,
                      .open_files = std::min<int64_t>(MaxDescriptors() / 8, 16'384)});
  TS_ASSIGN_OR_RETURN(auto store, Store::Make(complete.store, admission));
  auto server =
      std::make_unique<RunningServer>(complete, backend, admission, std::move(store), log);
  TS_RETURN_IF_ERROR(server->Listen(complete));
  log.Write(LogLevel::kInfo, "serving",
            {{"address", server->address()},
             {"version", TENSORSLICE_VERSION},
             {"device", backend.Describe()},
             {"threads", std::to_string(complete.threads)},
             {"memory_limit", FormatBytes(complete.memory_limit)}});
  return server;
}

}  // namespace tensorslice::server
