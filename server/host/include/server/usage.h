// What this process is using now. Each is 0 if the system does not say.
#pragma once

#include <cstdint>

namespace tensorslice::server {

double CpuSeconds();
int64_t ResidentBytes();
int64_t AnonymousBytes();  // Resident memory that belongs to no mapped file.
int64_t OpenDescriptors();
int64_t MaxDescriptors();

// glibc keeps what a thread frees in that thread's arena, tens of megabytes in each. This allows
// only as many arenas as `limit` has room for. Call it before there are other threads.
void FitAllocatorTo(int64_t limit);

// If AnonymousBytes is above `limit`, has the allocator give the system back what is free.
void TrimMemoryAbove(int64_t limit);

}  // namespace tensorslice::server
