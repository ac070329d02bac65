#pragma once

namespace tensorslice::wire {

// Applies the process-wide settings that make gRPC fast and safe. Call it on the first line of
// main, before any other thread exists. A library must not call it, since the settings are its
// host's.
void PrepareProcess();

}  // namespace tensorslice::wire
