// Tensors with bytes: borrowed (TensorView) and owned (Tensor).
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "tensorslice/layout.h"

namespace tensorslice {

// Owns uninitialised memory that is aligned to a cache line. Large buffers ask for huge pages.
class Buffer {
 public:
  Buffer() = default;

  // Fails with kOutOfResources if the memory cannot be had.
  static absl::StatusOr<Buffer> Allocate(int64_t bytes);

  std::span<std::byte> bytes() { return {data_.get(), data_ ? size_ : 0}; }
  std::span<const std::byte> bytes() const { return {data_.get(), data_ ? size_ : 0}; }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  std::unique_ptr<std::byte, Free> data_;
  size_t size_ = 0;
};

// A layout and exactly the bytes it describes, at any alignment. The bytes must outlive the view.
class TensorView {
 public:
  // Fails with kSizeMismatch unless `bytes` has exactly the size that `layout` describes.
  static absl::StatusOr<TensorView> Make(Layout layout, std::span<const std::byte> bytes);

  // Like the above, for row-major, little-endian bytes.
  static absl::StatusOr<TensorView> Make(DataType type, Shape shape,
                                         std::span<const std::byte> bytes);

  const Layout& layout() const { return layout_; }
  const TensorSpec& spec() const { return layout_.spec; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Fills `out` from `byte_offset` of the tensor's row-major, little-endian form. The offset and
  // the size of `out` must be whole scalars, and lie within the tensor.
  void ReadDense(int64_t byte_offset, std::span<std::byte> out) const;

 private:
  friend class Tensor;
  TensorView(Layout layout, std::span<const std::byte> bytes)
      : layout_(std::move(layout)), bytes_(bytes) {}

  Layout layout_;
  std::span<const std::byte> bytes_;
};

// A row-major, little-endian tensor that owns its bytes. Move-only.
class Tensor {
 public:
  // Returns a tensor whose elements are uninitialised, or kOutOfResources.
  static absl::StatusOr<Tensor> Allocate(TensorSpec spec);

  const TensorSpec& spec() const { return spec_; }
  std::span<std::byte> bytes() { return buffer_.bytes(); }
  std::span<const std::byte> bytes() const { return buffer_.bytes(); }
  TensorView view() const { return {Layout{spec_}, bytes()}; }

  // These return the bytes as values of T. Nothing checks that T matches spec().type().
  template <typename T>
  std::span<T> values() {
    return {reinterpret_cast<T*>(bytes().data()), bytes().size() / sizeof(T)};
  }
  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes().data()), bytes().size() / sizeof(T)};
  }

 private:
  Tensor(TensorSpec spec, Buffer buffer) : spec_(std::move(spec)), buffer_(std::move(buffer)) {}

  TensorSpec spec_;
  Buffer buffer_;
};

}  // namespace tensorslice
