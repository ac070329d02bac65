#include "format/element_type.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "field_reader.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {

absl::StatusOr<Layout> StoredType::LayoutOf(Shape shape) const {
  absl::StatusOr<TensorSpec> spec = TensorSpec::Make(type, std::move(shape), text_length);
  if (spec.ok()) return Layout{*std::move(spec), AxisOrder::kRowMajor, byte_order};
  return MakeError(ErrorReason::kLimitExceeded, std::string(spec.status().message()));
}

void StoredType::Swap(std::span<std::byte> scalars) const {
  if (byte_order == std::endian::little) return;
  const size_t width = ByteWidth(PartOf(type));
  for (size_t at = 0; at < scalars.size(); at += width)
    std::ranges::reverse(scalars.subspan(at, width));
}

absl::StatusOr<StoredType> ElementType::AsOne() const {
  if (is_plain()) return fields.front().type;
  if (fields.empty() || bytes == 0)
    return Error(ErrorReason::kUnsupportedType, "its structures are empty");
  return StoredType{.type = DataType::kBytes, .text_length = bytes};
}

absl::Status ElementType::Add(std::string_view name, const ElementType& member, const Shape& shape,
                              int64_t byte_offset) {
  constexpr size_t kMaxPathBytes = 1024;
  const auto too_large = [&] {
    return Error(ErrorReason::kLimitExceeded,
                 "a structure may have %s, %d fields, and %d bytes in a field's name",
                 FormatBytes(kMaxTextLength), kMaxFields, kMaxPathBytes);
  };
  const StoredType whole{.type = DataType::kBytes,
                         .text_length = std::max<int64_t>(member.bytes, 1)};
  TS_ASSIGN_OR_RETURN(const Layout layout, whole.LayoutOf(shape));
  const int64_t member_bytes = layout.spec.element_count() * member.bytes;
  if (byte_offset < 0 || member_bytes > kMaxTextLength - byte_offset ||
      fields.size() + member.fields.size() > kMaxFields)
    return too_large();
  bytes = std::max(bytes, byte_offset + member_bytes);
  const PerAxis<int64_t> strides = layout.ByteStrides();
  for (Field field : member.fields) {
    field.path = JoinKey(name, field.path);
    if (field.path.size() > kMaxPathBytes) return too_large();
    field.byte_offset += byte_offset;
    field.shape.insert(field.shape.begin(), shape.begin(), shape.end());
    field.byte_strides.insert(field.byte_strides.begin(), strides.begin(), strides.end());
    fields.push_back(std::move(field));
  }
  return absl::OkStatus();
}

std::string ToUtf32(std::string_view text) {
  std::string codes;
  while (!text.empty()) codes += EncodeLittleEndian(TakeCharacter(text), sizeof(char32_t));
  return codes;
}

std::string Unpadded(DataType type, std::span<const std::byte> element) {
  std::string text;
  for (; !element.empty(); element = element.subspan(ByteWidth(type))) {
    char32_t code = 0;
    std::memcpy(&code, element.data(), ByteWidth(type));
    type == DataType::kBytes ? text.push_back(static_cast<char>(code))
                             : AppendCharacter(code, text);
  }
  return text.erase(text.find_last_not_of('\0') + 1);
}

std::string JoinKey(std::string_view group, std::string_view path) {
  return std::string(group).append(group.empty() || path.empty() ? "" : "/").append(path);
}

}  // namespace tensorslice::format
