#include "error_descriptors.h"

#include <google/protobuf/any.pb.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/duration.pb.h>
#include <google/protobuf/text_format.h>

#include <cassert>

namespace tensorslice::server {
namespace {

namespace protobuf = google::protobuf;

// A FileDescriptorSet. proto/codec/standard.proto has the same layouts under other names.
constexpr const char* kFiles = R"pb(
  file {
    name: "google/rpc/status.proto"
    package: "google.rpc"
    syntax: "proto3"
    dependency: "google/protobuf/any.proto"
    message_type {
      name: "Status"
      field { name: "code" number: 1 type: TYPE_INT32 }
      field { name: "message" number: 2 type: TYPE_STRING }
      field { name: "details" number: 3 label: LABEL_REPEATED type_name: "google.protobuf.Any" }
    }
  }
  file {
    name: "google/rpc/error_details.proto"
    package: "google.rpc"
    syntax: "proto3"
    dependency: "google/protobuf/duration.proto"
    message_type {
      name: "ErrorInfo"
      field { name: "reason" number: 1 type: TYPE_STRING }
      field { name: "domain" number: 2 type: TYPE_STRING }
      field { name: "metadata" number: 3 label: LABEL_REPEATED type_name: "MetadataEntry" }
      nested_type {
        name: "MetadataEntry"
        options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_STRING }
        field { name: "value" number: 2 type: TYPE_STRING }
      }
    }
    message_type {
      name: "RetryInfo"
      field { name: "retry_delay" number: 1 type_name: "google.protobuf.Duration" }
    }
  }
)pb";

const protobuf::DescriptorPool* BuildPool() {
  protobuf::FileDescriptorSet set;
  protobuf::Any::descriptor()->file()->CopyTo(set.add_file());
  protobuf::Duration::descriptor()->file()->CopyTo(set.add_file());
  [[maybe_unused]] const bool is_sound = protobuf::TextFormat::MergeFromString(kFiles, &set);
  assert(is_sound);
  auto* const pool = new protobuf::DescriptorPool;
  for (const protobuf::FileDescriptorProto& file : set.file()) pool->BuildFile(file);
  return pool;
}

}  // namespace

const protobuf::DescriptorPool& ErrorDescriptors() {
  static const protobuf::DescriptorPool* const pool = BuildPool();
  return *pool;
}

}  // namespace tensorslice::server
