// Makes a real device pass for a poorer one, or fail. A few of OpenCL's functions are defined
// again in the test program, and hand on to the loader's own.
#pragma once

#include <CL/cl.h>

#include <cstddef>

namespace tensorslice::test {

// Until it is destroyed, it affects the calls of the thread that made it.
struct Disguise {
  Disguise();
  Disguise(const Disguise&) = delete;
  Disguise& operator=(const Disguise&) = delete;
  ~Disguise();

  bool plain_gpu = false;  // It has no doubles, and flushes subnormal floats to zero.
  bool embedded = false;
  bool broken_compiler = false;
  size_t max_buffer_bytes = 0;  // If set, a larger buffer is refused.

  // If set, the request that fails, counting from 1 those for a buffer, a map, a kernel or a read.
  int failing_request = 0;

  // If set, the context of the next read fails that and all later reads, as after a GPU's reset.
  bool loses_context = false;
};

}  // namespace tensorslice::test
