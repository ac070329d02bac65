// Conversions between the generated messages and core's types, which are all that the rest of the
// code uses. FromProto checks what it converts.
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

// The view borrows the message's bytes, so `tensor` must outlive it.
absl::StatusOr<TensorView> FromProto(const v1::Tensor& tensor);

// Each fails on a name or a version that is not UTF-8.
absl::Status Encode(const Stored& tensor, v1::StoredTensor& out);
absl::Status Encode(const Concat& join, v1::Join& out);
Concat FromProto(const v1::Join& join);

// Returns the join of a request or a source, if it has one.
template <typename Message>
std::optional<Concat> JoinOf(const Message& message) {
  return message.has_join() ? std::optional(FromProto(message.join())) : std::nullopt;
}

// Calls `send_inline` for each TensorView among the sources, in order. If it returns true the
// view's bytes are copied into the message, and otherwise only its spec is. Fails if the batch has
// too many entries, or a name or version that is not UTF-8.
absl::StatusOr<v1::Batch> ToProto(const Batch& batch,
                                  const std::function<bool(const TensorView&)>& send_inline);

// Inline tensors borrow the message's bytes, so `batch` must outlive the result. An error names the
// source or operation at fault.
absl::StatusOr<Batch> FromProto(const v1::Batch& batch);

// Splits `manifest` into one or more parts, each of about `part_bytes` at most.
std::vector<v1::Manifest> ToProto(const Manifest& manifest, int64_t part_bytes);

// Adds the next part to `manifest`. Fails if the part has an invalid type or shape.
absl::Status AppendPart(const v1::Manifest& part, Manifest& manifest);

ServerInfo FromProto(const v1::GetServerInfoResponse& info);

v1::TensorInfo ToProto(const TensorInfo& info);
absl::StatusOr<TensorInfo> FromProto(const v1::TensorInfo& info);

v1::ListTensorsResponse ToProto(const Listing& listing);

// A tensor that this release cannot describe, such as one of a newer type, becomes a problem.
Listing FromProto(const v1::ListTensorsResponse& listing);

// Fails unless `text` is UTF-8, as Protobuf's strings must be. `what` names the text in the error.
absl::Status CheckText(std::string_view what, std::string_view text);

}  // namespace tensorslice::wire
