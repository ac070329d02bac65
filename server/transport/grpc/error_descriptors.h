#pragma once

#include <google/protobuf/descriptor.h>

namespace tensorslice::server {

// Describes google.rpc.Status, ErrorInfo and RetryInfo, which errors carry. They have a pool of
// their own, since the generated one would refuse a program that also links the originals.
const google::protobuf::DescriptorPool& ErrorDescriptors();

}  // namespace tensorslice::server
