#pragma once

#include <atomic>
#include <vector>

#include "credentials.h"
#include "server/acceptor.h"
#include "services.h"

namespace tensorslice::server {

// The metrics that are read at each scrape. The arguments must outlive them.
std::vector<Reading> ReadingsOf(const Resources& resources, const Credentials& credentials,
                                const Acceptor& acceptor, const std::atomic<bool>& ready);

}  // namespace tensorslice::server
