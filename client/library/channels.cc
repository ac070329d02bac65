#include "channels.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <random>
#include <string_view>

#include "wire/runtime.h"

namespace tensorslice::client {
namespace {

bool IsLoopback(std::string_view address) {
  constexpr std::array<std::string_view, 3> kHosts = {"localhost:", "127.", "[::1]:"};
  return std::ranges::any_of(kHosts, [&](auto host) { return address.starts_with(host); });
}

// A server that is frozen, or whose machine has died, closes no socket. A client that may try again
// gives up on it within 9 s, and one that may not is more patient.
void SetKeepalive(const ClientOptions& options, grpc::ChannelArguments& arguments) {
  const bool retries = options.resume_window > absl::ZeroDuration();
  const int answer_milliseconds = retries ? 3'000 : 20'000;
  // The server allows at most one ping every 5 s.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, retries ? 5'250 : 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, answer_milliseconds);
  arguments.SetInt("grpc.http2.ping_timeout_ms", answer_milliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
}

// Returns a channel that connects when it is first used. `has_alternatives` says that the client
// has other addresses, so that this one should be given up sooner.
std::shared_ptr<grpc::Channel> MakeChannel(const Address& address, const ClientOptions& options,
                                           bool has_alternatives) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (wire::GrpcNeedsFixedWindow()) {
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 16 << 20);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  }
  // Each client has a connection of its own, so that a bulk read need not delay small calls.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A restarted or replaced server should be found well within the resume window.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  SetKeepalive(options, arguments);
  // Despite its name, this setting limits how long connecting may take. The default is 20 s.
  if (has_alternatives) arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 4'000);
  if (IsLoopback(address.target)) {
    // Without this, gRPC would send even loopback calls to the proxy that http_proxy names.
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  } else {
    arguments.SetLoadBalancingPolicyName("round_robin");
  }

  if (!address.uses_tls) {
    return grpc::CreateCustomChannel(address.target, grpc::InsecureChannelCredentials(), arguments);
  }
  const TlsOptions tls = options.tls.value_or(TlsOptions());
  if (!tls.server_name.empty()) arguments.SetSslTargetNameOverride(tls.server_name);
  return grpc::CreateCustomChannel(
      address.target, grpc::SslCredentials({tls.authority, tls.key, tls.certificate}), arguments);
}

}  // namespace

// Clients start at different servers, since many make only one call.
Channels::Channels(const ServerSet& servers) : turn_(std::random_device()()) {
  wire::KeepGrpcRunning();
  if (!servers.status().ok()) return;
  lanes_.resize(servers.options().stripes);
  for (std::vector<Server>& lane : lanes_) {
    for (const Address& address : servers.addresses())
      lane.push_back({MakeChannel(address, servers.options(), servers.addresses().size() > 1)});
  }
}

grpc::GenericStub& Channels::NextStub(int lane) {
  std::vector<Server>& servers = lanes_[lane];
  assert(!servers.empty());
  if (servers.size() == 1) return servers.front().stub;
  for (size_t tried = 0; tried < servers.size(); ++tried) {
    Server& server = servers[turn_++ % servers.size()];
    if (server.channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) return server.stub;
  }
  return servers[turn_++ % servers.size()].stub;
}

}  // namespace tensorslice::client
