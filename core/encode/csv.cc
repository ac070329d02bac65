#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "encoders.h"
#include "format/element_type.h"

namespace tensorslice {
namespace {

// Quotes keep a text in its cell. A spreadsheet would run one that starts like a formula, and takes
// an apostrophe for a sign of text.
std::string CellOfText(std::string text) {
  if (double number = 0; text.find_first_of("=+-@\t\r") == 0 && !absl::SimpleAtod(text, &number))
    text.insert(0, "'");
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

class CsvEncoder final : public TextEncoder {
 public:
  CsvEncoder(const TensorSpec& table, char separator)
      : TextEncoder(table),
        columns_(table.rank() == 2 ? table.shape()[1] : 1),
        separator_(separator) {}

 private:
  void Spell(std::span<const std::byte> element, std::string& text) override {
    const DataType type = spec().type();
    text += IsText(type) ? CellOfText(format::Unpadded(type, element)) : PlainTextOf(type, element);
    text += ++cells_ % columns_ == 0 ? '\n' : separator_;
  }

  const int64_t columns_;
  const char separator_;
  int64_t cells_ = 0;
};

}  // namespace

EncoderOrError MakeCsvEncoder(const EncodeOptions& options, const TensorSpec& spec,
                              char separator) {
  if (spec.rank() <= 2) return std::make_unique<CsvEncoder>(spec, separator);
  return RefuseShape(options, spec, "a table has two axes", IndexOfLastAxes(spec, 2));
}

}  // namespace tensorslice
