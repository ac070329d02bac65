// The floor for small calls: a generated gRPC callback server that answers every Run with the same
// 1 KiB, and the generated blocking client.
#pragma once

#include <functional>
#include <string>

namespace tensorslice::bench {

// Prints "listening on HOST:PORT", and never returns.
void ServeIdly();

// Returns a thread-safe function that makes one call, and throws if it fails.
std::function<void()> ConnectToIdlePeer(const std::string& address);

}  // namespace tensorslice::bench
