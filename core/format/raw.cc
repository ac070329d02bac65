#include "format/raw.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "format/npy.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {

absl::StatusOr<RawLayout> RawLayout::Parse(std::string_view text) {
  std::vector<std::string> parts = absl::StrSplit(std::string(text), absl::MaxSplits(':', 2));
  parts.resize(3);
  for (std::string& part : parts) absl::StripAsciiWhitespace(&part);
  RawLayout layout;
  if (const absl::StatusOr<StoredType> coded = ParseNumpyType(parts[0]); coded.ok()) {
    layout.element = *coded;
  } else {
    TS_ASSIGN_OR_RETURN(layout.element.type, ParseDataType(absl::AsciiStrToLower(parts[0])));
  }
  if (!parts[1].empty()) layout.shape.clear();
  for (const auto length :
       absl::StrSplit(parts[1], absl::ByAnyChar(",xX ()[]"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(length, &layout.shape.emplace_back()) || layout.shape.back() < -1)
      return Error(ErrorReason::kInvalidShape, "%s is no shape such as -1,1024", Quote(parts[1]));
  }
  if (std::ranges::count(layout.shape, -1) > 1)
    return Error(ErrorReason::kInvalidShape, "only one length of the shape %s may be -1",
                 Quote(parts[1]));
  Shape known = layout.shape;
  std::ranges::replace(known, -1, 1);
  TS_RETURN_IF_ERROR(
      TensorSpec::Make(layout.element.type, known, layout.element.text_length).status());
  if (!parts[2].empty() && (!absl::SimpleAtoi(parts[2], &layout.offset) || layout.offset < 0))
    return Error(ErrorReason::kInvalidOffset, "%s is no offset in bytes", Quote(parts[2]));
  return layout;
}

absl::StatusOr<Contents> RawLayout::Read(const HeaderSource& file) const {
  if (file.size() > 0) TS_RETURN_IF_ERROR(file.ReadStart().status());
  TS_RETURN_IF_ERROR(file.Require(offset, 0));
  const int64_t bytes = file.size() - offset;
  Shape lengths = shape;
  std::ranges::replace(lengths, -1, 1);
  TS_ASSIGN_OR_RETURN(TensorSpec spec,
                      TensorSpec::Make(element.type, lengths, element.text_length));
  if (const auto* open = std::ranges::find(shape, -1);
      open != shape.end() && spec.byte_count() > 0) {
    lengths[open - shape.begin()] = bytes / spec.byte_count();
    TS_ASSIGN_OR_RETURN(spec, TensorSpec::Make(element.type, lengths, element.text_length));
  }
  if (spec.byte_count() != bytes) {
    return Error(ErrorReason::kDamagedFile,
                 "--raw says %s %s from byte %d on, which its %d bytes there do not fit",
                 NameOf(element.type), FormatShape(shape), offset, bytes);
  }
  return Contents::Of({{std::move(spec), AxisOrder::kRowMajor, element.byte_order}, offset});
}

}  // namespace tensorslice::format
