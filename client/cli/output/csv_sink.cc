#include <complex>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "format/element_type.h"
#include "output/float_text.h"
#include "output/numbers.h"
#include "output/result_sink.h"
#include "output/time_text.h"

namespace tensorslice::cli {
namespace {

// A narrow float gets the digits of a double, since that is what most readers parse it as.
std::string CellOf(DataType type, std::span<const std::byte> elements, int64_t i) {
  using enum DataType;
  const TypeKind kind = TraitsOf(type).kind;
  if (kind == TypeKind::kFloat)
    return FormatFloat(ElementAs<double>(kFloat64, type, elements, i), kFloat64);
  if (kind == TypeKind::kExtended) return FormatFloat128(elements.subspan(i * ByteWidth(type)));
  if (kind == TypeKind::kComplex)
    return FormatComplex(ElementAs<std::complex<double>>(kComplex128, type, elements, i), kFloat64);
  if (kind == TypeKind::kUnsigned)
    return absl::StrCat(ElementAs<uint64_t>(kUint64, type, elements, i));
  const auto count = ElementAs<int64_t>(kInt64, type, elements, i);
  const bool is_plain = !IsTime(type) || (kind == TypeKind::kTimedelta && count != INT64_MIN);
  return is_plain ? absl::StrCat(count) : FormatTime(count, type);
}

// Quotes keep a text in its cell. A spreadsheet would run one that starts like a formula, and takes
// an apostrophe for a sign of text.
std::string CellOfText(std::string text) {
  if (double number = 0; text.find_first_of("=+-@\t\r") == 0 && !absl::SimpleAtod(text, &number))
    text.insert(0, "'");
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

class CsvSink final : public ResultSink {
 public:
  CsvSink(const TensorSpec& spec, char separator)
      : type_(spec.type()),
        width_(spec.element_bytes()),
        columns_(spec.rank() == 2 ? spec.shape()[1] : 1),
        separator_(separator) {}

  absl::Status Append(std::span<const std::byte> elements, const OutputFile& file) override {
    std::string text;
    unwritten_.insert(unwritten_.end(), elements.begin(), elements.end());
    const int64_t count = std::ssize(unwritten_) / width_;
    for (int64_t i = 0; i < count; ++i) {
      text += IsText(type_) ? CellOfText(format::Unpadded(
                                  type_, std::span(unwritten_).subspan(i * width_, width_)))
                            : CellOf(type_, unwritten_, i);
      text += ++cells_ % columns_ == 0 ? '\n' : separator_;
    }
    unwritten_.erase(unwritten_.begin(), unwritten_.begin() + count * width_);
    return file.WriteText(text);
  }

 private:
  const DataType type_;
  const int64_t width_;
  const int64_t columns_;
  const char separator_;
  int64_t cells_ = 0;
  std::vector<std::byte> unwritten_;  // A text may come in parts.
};

}  // namespace

SinkOrError MakeCsvSink(const OutputOptions& output, const TensorSpec& spec, char separator) {
  if (spec.rank() <= 2) return std::make_unique<CsvSink>(spec, separator);
  return RefuseShape(output, spec, "a table has two axes", IndexOfLastAxes(spec, 2));
}

}  // namespace tensorslice::cli
