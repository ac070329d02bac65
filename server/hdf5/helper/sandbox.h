#pragma once

#include <cstdint>

namespace tensorslice::hdf5 {

// Closes all descriptors but the standard input.
void CloseAllButInput();

// Returns the size of this process's address space.
int64_t MappedBytes();

// From now on, this process can only compute, and use the descriptors that it has. It exits with
// kOutOfMemoryStatus if it needs an address space of more than `mapped_bytes`.
void Confine(int64_t mapped_bytes);

// Gives the process kCpuSecondsAStep from now, after which SIGPROF ends it. Exits if the step
// before has run out of memory, since libhdf5 reports that as if the file were damaged.
void BeginStep();

}  // namespace tensorslice::hdf5
