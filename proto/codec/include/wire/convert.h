// Between the generated messages and core's types, which are all that the rest of the code uses.
// FromProto checks what it converts.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/batch.h"
#include "tensorslice/catalog.h"
#include "tensorslice/v1/compute.pb.h"
#include "tensorslice/v1/store.pb.h"

namespace tensorslice::wire {

inline constexpr int64_t kMaxRequestBytes = int64_t{64} << 20U;
inline constexpr int64_t kMaxReplyBytes = int64_t{4} << 20U;  // What a stock client accepts.
inline constexpr int64_t kMaxOperations = int64_t{1} << 18U;
inline constexpr int64_t kMaxSources = int64_t{1} << 16U;

v1::TensorSpec ToProto(const TensorSpec& spec);
absl::StatusOr<TensorSpec> FromProto(const v1::TensorSpec& spec);

// The view borrows the message's bytes.
absl::StatusOr<TensorView> FromProto(const v1::Tensor& tensor);

// A TensorView is copied into the message if `send_inline` says so, and is otherwise reduced to its
// spec. Views are offered in order.
absl::StatusOr<v1::Batch> ToProto(const Batch& batch,
                                  const std::function<bool(const TensorView&)>& send_inline);

// Inline tensors borrow the message's bytes. An error names the source or operation at fault.
absl::StatusOr<Batch> FromProto(const v1::Batch& batch);

// At least one part, each of about `part_bytes` at most.
std::vector<v1::Manifest> ToProto(const Manifest& manifest, int64_t part_bytes);
absl::Status AppendPart(const v1::Manifest& part, Manifest& manifest);

v1::GetServerInfoResponse ToProto(const ServerInfo& info);
ServerInfo FromProto(const v1::GetServerInfoResponse& info);

v1::TensorInfo ToProto(const TensorInfo& info);
absl::StatusOr<TensorInfo> FromProto(const v1::TensorInfo& info);

v1::ListTensorsResponse ToProto(const Listing& listing);
Listing FromProto(const v1::ListTensorsResponse& listing);

// Protobuf's strings must be UTF-8. `what` names the text in the error.
absl::Status CheckText(std::string_view what, std::string_view text);

}  // namespace tensorslice::wire
