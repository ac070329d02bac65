// The types of elements as files have them, structures included.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorslice/layout.h"

namespace tensorslice::format {

inline constexpr size_t kMaxFields = size_t{1} << 16U;
inline constexpr int kMaxNestingOfStructures = 32;

struct StoredType {
  int64_t bytes() const { return text_length * ByteWidth(type); }

  // Returns a row-major layout. A shape that no tensor can have is kLimitExceeded.
  absl::StatusOr<Layout> LayoutOf(Shape shape) const;

  // Turns whole scalars from this byte order to little-endian, or back.
  void Swap(std::span<std::byte> scalars) const;

  DataType type = DataType::kUint8;
  std::endian byte_order = std::endian::little;
  int64_t text_length = 1;
};

// A number or a text within a structure, or an array of them.
struct Field {
  std::string path;  // The names that lead to it, with '/' between them.
  absl::StatusOr<StoredType> type;
  int64_t byte_offset = 0;
  Shape shape = {};
  PerAxis<int64_t> byte_strides = {};
};

// Any type, as its fields. A plain type has one field, with no path and no shape.
struct ElementType {
  static ElementType Of(StoredType plain) { return {plain.bytes(), {{"", plain}}}; }

  bool is_plain() const {
    return fields.size() == 1 && fields.front().path.empty() && fields.front().shape.empty();
  }

  // Returns the plain type, or for a structure a text of as many bytes as it has.
  absl::StatusOr<StoredType> AsOne() const;

  // Adds a member, which is a row-major array of `shape`, and grows to hold it.
  absl::Status Add(std::string_view name, const ElementType& member, const Shape& shape,
                   int64_t byte_offset);

  int64_t bytes = 0;
  std::vector<Field> fields;
};

// Returns the little-endian code points of UTF-8 `text`.
std::string ToUtf32(std::string_view text);

// Returns one little-endian text without its padding: bytes as they are, and Unicode as UTF-8.
std::string Unpadded(DataType type, std::span<const std::byte> element);

// Returns the key of what lies at `path` within `group`. Either may be empty.
std::string JoinKey(std::string_view group, std::string_view path);

}  // namespace tensorslice::format
