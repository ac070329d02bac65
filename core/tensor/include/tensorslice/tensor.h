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

// Uninitialised memory, aligned to a cache line. Large buffers ask for huge pages.
class Buffer {
 public:
  Buffer() = default;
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
  static absl::StatusOr<TensorView> Make(Layout layout, std::span<const std::byte> bytes);

  // A view of row-major, little-endian bytes.
  static absl::StatusOr<TensorView> Make(DataType type, Shape shape,
                                         std::span<const std::byte> bytes);

  const Layout& layout() const { return layout_; }
  const TensorSpec& spec() const { return layout_.spec; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // Fills `out` from `byte_offset` of the tensor's row-major, little-endian form. Both the offset
  // and the size are whole elements, within the tensor.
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
  // The elements are uninitialised.
  static absl::StatusOr<Tensor> Allocate(TensorSpec spec);

  const TensorSpec& spec() const { return spec_; }
  std::span<std::byte> bytes() { return buffer_.bytes(); }
  std::span<const std::byte> bytes() const { return buffer_.bytes(); }
  TensorView view() const { return {Layout{spec_}, bytes()}; }

  // The bytes as values of T, which the caller matches to spec().type().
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
