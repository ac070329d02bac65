#include "route.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <array>
#include <random>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "wire/runtime.h"

namespace tensorslice::client {
namespace {

bool IsLoopback(std::string_view address) {
  constexpr std::array<std::string_view, 3> kHosts = {"localhost:", "127.", "[::1]:"};
  return std::ranges::any_of(kHosts, [&](auto host) { return address.starts_with(host); });
}

// gRPC's own forms of list stay whole.
std::vector<std::string> SplitAddresses(const std::string& list) {
  if (list.starts_with("ipv4:") || list.starts_with("ipv6:")) return {list};
  std::vector<std::string> addresses = absl::StrSplit(list, ',');
  for (std::string& address : addresses) absl::StripAsciiWhitespace(&address);
  return addresses;
}

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& address,
                                           const ClientOptions& options) {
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
  // A machine that dies in the middle of a call closes no socket.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  if (IsLoopback(address)) {
    // gRPC would send even this to the proxy that http_proxy names.
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  } else {
    arguments.SetLoadBalancingPolicyName("round_robin");
  }

  const std::optional<TlsOptions>& tls = options.tls;
  if (!tls)
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  if (!tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  return grpc::CreateCustomChannel(
      address, grpc::SslCredentials({tls->authority, tls->key, tls->certificate}), arguments);
}

}  // namespace

// Clients start at different servers, since many make only one call.
Route::Route(const std::string& address, const ClientOptions& options)
    : address_(address), options_(options), turn_(std::random_device()()) {
  wire::KeepGrpcRunning();
  for (const std::string& one : SplitAddresses(address))
    servers_.push_back({MakeChannel(one, options)});
}

grpc::GenericStub& Route::NextStub() {
  if (servers_.size() == 1) return servers_.front().stub;
  for (size_t tried = 0; tried < servers_.size(); ++tried) {
    Server& server = servers_[turn_++ % servers_.size()];
    if (server.channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) return server.stub;
  }
  return servers_[turn_++ % servers_.size()].stub;
}

}  // namespace tensorslice::client
