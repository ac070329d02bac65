#include "http/transport.h"

#include <array>
#include <utility>

#include "http/peer.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

struct PageFile {
  std::string_view path;
  const char* content_type;
  const char* text;
};

constexpr auto kPageFiles = std::to_array<PageFile>({
#include "page_files.inc"
});

HttpReply RefusalOfMethod() {
  HttpReply reply =
      HttpReply::OfError(Error(ErrorReason::kReadOnly, "only GET and HEAD are served"), 405);
  reply.head.Add("Allow", "GET, HEAD");
  return reply;
}

bool OnlyReads(const HttpExchange& exchange) {
  return exchange.Method() == "GET" || exchange.Method() == "HEAD";
}

class HttpTransport {
 public:
  HttpTransport(const ServerOptions& options, Resources& resources)
      : resources_(resources), rules_(HostsOf(options), options.http_origins) {}

  void operator()(HttpExchange& exchange) const {
    std::optional<HttpReply> reply = StartCallOrAnswer(exchange);
    if (!reply) return;
    rules_.AddHeaders(exchange, reply->head);
    exchange.Answer(*std::move(reply));
  }

 private:
  static std::vector<std::string> HostsOf(const ServerOptions& options) {
    std::vector<std::string> hosts = options.http_hosts;
    hosts.push_back(options.http_listen.substr(0, options.http_listen.rfind(':')));
    return hosts;
  }

  // The page holds no data, so it needs no token.
  std::optional<HttpReply> StartCallOrAnswer(HttpExchange& exchange) const {
    if (const absl::Status host = rules_.CheckHost(exchange); !host.ok())
      return Refusal(exchange, host, 421);
    if (const absl::Status origin = rules_.CheckOrigin(exchange); !origin.ok())
      return Refusal(exchange, origin, 403);
    if (exchange.Method() == "OPTIONS") return HttpReply{{204, {{"Allow", "GET, HEAD"}}}};
    if (!OnlyReads(exchange)) return RefusalOfMethod();
    absl::StatusOr<HttpTarget> target = HttpTarget::Parse(exchange.Target());
    if (!target.ok()) return HttpReply::OfError(target.status());
    for (const Route& route : Routes()) {
      if (!route.is_for_http() || !target->path.starts_with(route.path)) continue;
      HttpPeer::StartCall(resources_, route, rules_, exchange, *std::move(target));
      return std::nullopt;
    }
    for (const PageFile& file : kPageFiles) {
      if (target->path == file.path) return HttpReply::Of(file.content_type, file.text);
    }
    return HttpReply::OfError(Error(
        ErrorReason::kNotFound, "%s is not /, or below /zarr/v2/, /zarr/v3/, /slice/ or /browse/",
        Quote(target->path)));
  }

  HttpReply Refusal(const HttpExchange& exchange, const absl::Status& error, int status) const {
    resources_.log.Write(LogLevel::kInfo, "refused a request",
                         {{"error", std::string(error.message())}, {"peer", exchange.Address()}});
    return HttpReply::OfError(error, status);
  }

  Resources& resources_;
  const SiteRules rules_;
};

}  // namespace

std::unique_ptr<HttpServer> StartHttpTransport(Listener listener, const ServerOptions& options,
                                               Resources& resources) {
  // Each connection may hold a request's head, and the buffers of TLS.
  constexpr int64_t kBytesOfAConnection = 128 << 10;
  const auto connections =
      std::clamp<int64_t>(options.memory_limit / 4 / kBytesOfAConnection, 256, 16'384);
  return HttpServer::Start(std::move(listener),
                           {.threads = std::min(options.threads, 16),
                            .max_connections = static_cast<size_t>(connections),
                            .patience = options.stall_timeout,
                            .max_connection_age = options.max_connection_age,
                            .tls = resources.credentials.ForHttp()},
                           HttpTransport(options, resources));
}

std::unique_ptr<HttpServer> StartMetricsEndpoint(Listener listener, const Resources& resources,
                                                 const std::vector<SampledMetric>& sampled) {
  const auto answer = [&resources, &sampled](std::string_view target) {
    const auto text = [](int status, std::string body) {
      return HttpReply::Of("text/plain; version=0.0.4; charset=utf-8", std::move(body), status);
    };
    const std::string_view path = target.substr(0, target.find('?'));
    if (path == "/metrics") return text(200, resources.metrics.Render(sampled));
    if (path == "/livez") return text(200, "live\n");
    if (path != "/readyz") return text(404, "the paths are /metrics, /livez and /readyz\n");
    return resources.is_ready ? text(200, "ready\n") : text(503, "shutting down\n");
  };
  // A connection has one request, so that none lies idle on a descriptor of the reserve.
  return HttpServer::Start(
      std::move(listener),
      {.max_connections = 16,
       .patience = absl::Minutes(1),
       .max_connection_age = absl::Nanoseconds(1),
       .descriptors = Acceptor::Reserve::kUse},
      [answer](HttpExchange& exchange) {
        exchange.Answer(OnlyReads(exchange) ? answer(exchange.Target()) : RefusalOfMethod());
      });
}

}  // namespace tensorslice::server
