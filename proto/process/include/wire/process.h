#pragma once

namespace tensorslice::wire {

// Process-wide settings that make gRPC fast and safe. For the first line of main: a library must
// not change these in its host.
void PrepareProcess();

}  // namespace tensorslice::wire
