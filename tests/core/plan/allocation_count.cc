#include "allocation_count.h"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace {

thread_local int64_t allocations = 0;

}  // namespace

int64_t tensorslice::test::AllocationCount() { return allocations; }

void* operator new(size_t size, const std::nothrow_t& /*unused*/) noexcept {
  ++allocations;
  return std::malloc(std::max<size_t>(size, 1));
}

void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
