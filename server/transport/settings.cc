#include "settings.h"

#include <grpcpp/resource_quota.h>

#include <algorithm>
#include <utility>

#include "wire/convert.h"

namespace tensorslice::server {

int ReceiveWindow(const ServerOptions& options) {
  return std::clamp<int64_t>(options.memory_limit / 256, 4 << 20, 16 << 20);
}

void ConfigureTransport(const ServerOptions& options, grpc::ServerBuilder& builder) {
  // gRPC buffers a whole message before anyone can admit it or see its size. Past this quota it
  // cancels calls.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(
      std::max(options.memory_limit / 2, wire::kMaxRequestBytes * 5 / 4)));
  builder.SetMaxReceiveMessageSize(wire::kMaxRequestBytes);
  // gRPC puts no bound on what a compressed message may expand to.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);

  const auto milliseconds = [](absl::Duration time) {
    return static_cast<int>(absl::ToInt64Milliseconds(time));
  };
  const int ping_timeout = milliseconds(std::max(2 * options.stall_timeout, absl::Seconds(20)));
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int>>{
           {GRPC_ARG_ENABLE_CHANNELZ, 0},
           {GRPC_ARG_MAX_METADATA_SIZE, kMaxHeaderBytes},
           {"grpc.absolute_max_metadata_size", kMaxHeaderBytes},
           {GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 20'000},
           {GRPC_ARG_HTTP2_BDP_PROBE, 0},
           {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, ReceiveWindow(options)},
           {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20},
           {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000},
           {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
           {GRPC_ARG_KEEPALIVE_TIME_MS, milliseconds(kHeartbeat)},
           {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, ping_timeout},
           {"grpc.http2.ping_timeout_ms", ping_timeout}}) {
    builder.AddChannelArgument(name, value);
  }
  if (options.max_connection_age > absl::ZeroDuration()) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               milliseconds(options.max_connection_age));
  }
}

}  // namespace tensorslice::server
