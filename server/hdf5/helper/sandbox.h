#pragma once

namespace tensorslice::hdf5 {

// Closes all descriptors but the standard three.
void CloseInheritedFiles();

// From now on, this process and its children can open nothing, and their memory is limited.
void LimitResources();

// From now on, this process can only compute, and use the descriptors that it has.
void ForbidSystemCalls();

// Gives the process kCpuSecondsAStep from now, after which SIGPROF ends it.
void BeginStep();

}  // namespace tensorslice::hdf5
