"""How calls reach a server: addresses, retries, gRPC, and the local socket with its pool."""
