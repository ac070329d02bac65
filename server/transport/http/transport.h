#pragma once

#include <memory>

#include "http/server.h"
#include "server/resources.h"
#include "server/server.h"

namespace tensorslice::server {

// Serves the page and the calls of HTTP. `resources` must outlive the result.
std::unique_ptr<HttpServer> StartHttpTransport(Listener listener, const ServerOptions& options,
                                               Resources& resources);

// Serves the metrics and the probes, to anyone. The references must outlive the result.
std::unique_ptr<HttpServer> StartMetricsEndpoint(Listener listener, const Resources& resources,
                                                 const std::vector<SampledMetric>& sampled);

}  // namespace tensorslice::server
