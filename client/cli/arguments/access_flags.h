// The flags for TLS and tokens, which every command takes.
#pragma once

#include <string>

#include "arguments/parser.h"
#include "tensorslice/client.h"

namespace tensorslice::cli {

struct AccessFlags {
  bool wants_tls = false;
  TlsOptions tls;
  std::string token;
};

// Declares the flags, whose values go to `flags`. Files are read as their flags are parsed.
void AddAccessFlags(const Syntax& syntax, AccessFlags& flags);

// Returns the client's options. Fails if only one of a certificate and its key was given.
absl::StatusOr<ClientOptions> ClientOptionsFor(const AccessFlags& flags);

}  // namespace tensorslice::cli
