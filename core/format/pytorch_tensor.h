// What the calls in a checkpoint's pickle say about its tensors.
#pragma once

#include <bit>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "format/stored_tensor.h"
#include "pickle.h"

namespace tensorslice::format {

// Reads a tuple of counts, or a torch.Size, which is a call with one such tuple.
absl::StatusOr<Shape> ParseTorchSize(const Pickle& pickle, Pickle::Value size);

// Reads a global such as torch.float32.
absl::StatusOr<DataType> ParseTorchType(const Pickle& pickle, Pickle::Value global);

// The bytes that tensors are views of. The pickle names a storage by a persistent id.
struct TorchStorage {
  std::string_view key;  // Points into the pickle.
  DataType type = DataType::kUint8;
  int64_t first_element = 0;  // The legacy layout has storages that are parts of others.
};

absl::StatusOr<TorchStorage> ParseTorchStorage(const Pickle& pickle, const Pickle::Node& id);

// Returns where the bytes of a storage lie. A legacy storage is like a stored member.
using StorageFinder = absl::FunctionRef<absl::StatusOr<ZipMember>(std::string_view key)>;

// Returns no value if `node` is no tensor, and an error if it is one that cannot be served.
std::optional<absl::StatusOr<StoredTensor>> ParseTorchTensor(const Pickle& pickle,
                                                             const Pickle::Node& node,
                                                             std::endian byte_order,
                                                             StorageFinder find);

}  // namespace tensorslice::format
