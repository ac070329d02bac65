#include <complex>
#include <string>

#include "absl/strings/str_cat.h"
#include "output/float_text.h"
#include "output/result_sink.h"
#include "output/time_text.h"
#include "tensorslice/cast.h"

namespace tensorslice::cli {
namespace {

template <typename Wide>
Wide Widened(DataType from, DataType to, std::span<const std::byte> element) {
  Wide wide{};
  Cast(NumberTypeOf(from), to, element, reinterpret_cast<std::byte*>(&wide));
  return wide;
}

// A narrow float gets the digits of a double, since that is what most readers parse it as.
std::string CellOf(DataType type, std::span<const std::byte> element) {
  using enum DataType;
  const TypeKind kind = TraitsOf(type).kind;
  if (kind == TypeKind::kFloat)
    return FormatFloat(Widened<double>(type, kFloat64, element), kFloat64);
  if (kind == TypeKind::kComplex)
    return FormatComplex(Widened<std::complex<double>>(type, kComplex128, element), kFloat64);
  if (kind == TypeKind::kUnsigned) return absl::StrCat(Widened<uint64_t>(type, kUint64, element));
  const auto count = Widened<int64_t>(type, kInt64, element);
  const bool is_plain = !IsTime(type) || (kind == TypeKind::kTimedelta && count != INT64_MIN);
  return is_plain ? absl::StrCat(count) : FormatTime(count, type);
}

class CsvSink final : public ResultSink {
 public:
  CsvSink(const TensorSpec& spec, char separator)
      : type_(spec.type()),
        columns_(spec.rank() == 2 ? spec.shape()[1] : 1),
        separator_(separator) {}

  absl::Status Append(std::span<const std::byte> elements, const OutputFile& file) override {
    std::string text;
    for (const size_t width = ByteWidth(type_); !elements.empty();
         elements = elements.subspan(width)) {
      text += CellOf(type_, elements.first(width));
      text += ++cells_ % columns_ == 0 ? '\n' : separator_;
    }
    return file.WriteText(text);
  }

 private:
  const DataType type_;
  const int64_t columns_;
  const char separator_;
  int64_t cells_ = 0;
};

}  // namespace

SinkOrError MakeCsvSink(const OutputOptions& output, const TensorSpec& spec, char separator) {
  if (spec.rank() <= 2) return std::make_unique<CsvSink>(spec, separator);
  return RefuseShape(output, spec, "a table has two axes", IndexOfLastAxes(spec, 2));
}

}  // namespace tensorslice::cli
