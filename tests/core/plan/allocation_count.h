#pragma once

#include <cstdint>

namespace tensorslice::test {

// How often this thread has called operator new, which linking this replaces.
int64_t AllocationCount();

}  // namespace tensorslice::test
