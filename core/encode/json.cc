#include <complex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "encode/float_text.h"
#include "encode/numbers.h"
#include "encoders.h"
#include "format/attributes.h"
#include "format/element_type.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

// JSON has no numbers that are not finite.
std::string AsJsonNumber(const std::string& text) {
  if (text == "nan" || text == "NaT") return "null";
  if (text == "inf") return R"("Infinity")";
  return text == "-inf" ? R"("-Infinity")" : text;
}

std::string JsonOfElement(DataType type, std::span<const std::byte> element) {
  if (IsText(type)) return format::QuoteJson(format::Unpadded(type, element));
  if (type == DataType::kBool) return element.front() != std::byte{0} ? "true" : "false";
  if (TraitsOf(type).kind == TypeKind::kComplex) {
    const auto pair = ElementAs<std::complex<double>>(DataType::kComplex128, type, element, 0);
    return absl::StrCat("[", AsJsonNumber(FormatFloat(pair.real(), DataType::kFloat64)), ",",
                        AsJsonNumber(FormatFloat(pair.imag(), DataType::kFloat64)), "]");
  }
  const std::string text = AsJsonNumber(PlainTextOf(type, element));
  return TraitsOf(type).kind == TypeKind::kDatetime && text != "null" ? '"' + text + '"' : text;
}

class JsonEncoder final : public TextEncoder {
 public:
  explicit JsonEncoder(const TensorSpec& result) : TextEncoder(result), position_(result.rank()) {}

  // The lists of an empty result could be as many as the elements of a large one.
  absl::StatusOr<bool> Finish(ByteSink& file) override {
    TS_RETURN_IF_ERROR(file.WriteText(has_begun_ ? "}\n" : Opening() + "[]}\n"));
    return true;
  }

 private:
  std::string Opening() const {
    return absl::StrCat(R"({"dtype":")", spec().TypeName(), R"(","shape":[)",
                        absl::StrJoin(spec().shape(), ","), R"(],"data":)");
  }

  void Spell(std::span<const std::byte> element, std::string& text) override {
    text += std::exchange(has_begun_, true) ? "," : Opening();
    text.append(closed_lists_, '[').append(JsonOfElement(spec().type(), element));
    size_t axis = position_.size();
    while (axis > 0 && ++position_[axis - 1] == spec().shape()[axis - 1]) position_[--axis] = 0;
    closed_lists_ = position_.size() - axis;
    text.append(closed_lists_, ']');
  }

  Shape position_;  // Of the next element.
  size_t closed_lists_ = position_.size();
  bool has_begun_ = false;
};

}  // namespace

EncoderOrError MakeJsonEncoder(const TensorSpec& spec) {
  return std::make_unique<JsonEncoder>(spec);
}

}  // namespace tensorslice
