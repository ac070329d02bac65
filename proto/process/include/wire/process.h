#pragma once

namespace tensorslice::wire {

// Applies the process-wide settings that make gRPC fast and safe. For the first line of main,
// before any other thread exists. Not for libraries: the settings belong to the host program.
void PrepareProcess();

}  // namespace tensorslice::wire
