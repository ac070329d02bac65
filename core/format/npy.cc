#include "format/npy.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "field_reader.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;  // After the major and minor version.

// Returns NumPy's code without its byte order, such as "f4", or no value for text and for the types
// that NumPy lacks.
std::optional<std::string> TypeCode(const TypeTraits& traits) {
  const auto code = [&](char letter) { return letter + std::to_string(traits.bytes); };
  switch (traits.kind) {
    case TypeKind::kBool:
      return code('b');
    case TypeKind::kSigned:
      return code('i');
    case TypeKind::kUnsigned:
      return code('u');
    case TypeKind::kComplex:
      return code('c');
    case TypeKind::kDatetime:
    case TypeKind::kTimedelta:
      return code(traits.kind == TypeKind::kDatetime ? 'M' : 'm')
          .append(traits.name.substr(traits.name.find("64") + 2));
    case TypeKind::kText:
      return std::nullopt;
    case TypeKind::kExtended:
    case TypeKind::kFloat:
    case TypeKind::kPacked:
      if (traits.bytes > 1 && traits.type != DataType::kBfloat16) return code('f');
  }
  return std::nullopt;
}

std::string_view DescribeUnsupported(std::string_view code) {
  if (code.starts_with('O')) return "an object array, which is a pickle (save text with dtype=str)";
  if (code.starts_with('U') || code.starts_with('S')) return "text of an impossible length";
  if (code.starts_with('M') || code.starts_with('m'))
    return "a date or time array in multiples of a unit";
  if (code.starts_with('V') || code == "f1") {
    return "an untyped array (NumPy saves bfloat16 and float8 so: use .safetensors for them)";
  }
  if (code == "f12" || code == "f16" || code == "c24" || code == "c32") {
    return "a long double array, whose bits depend on the machine that wrote it";
  }
  return "an array of unknown type";
}

std::string_view WithoutByteOrder(std::string_view descr) {
  return descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
}

// Returns the number that follows the letter of a code, or 0 if that is none or too large.
int64_t SizeIn(std::string_view code) {
  int64_t size = 0;
  if (!code.empty()) std::from_chars(code.data() + 1, code.data() + code.size(), size);
  return size > 0 && size <= kMaxTextLength ? size : 0;
}

// Parses the one shape of Python literal that a header is.
class DictionaryParser {
 public:
  DictionaryParser(std::string_view text, const HeaderSource& file) : rest_(text), file_(file) {}

  absl::StatusOr<StoredTensor> Parse() {
    if (!Take("{")) return Expected("'{'");
    while (!Take("}")) {
      TS_RETURN_IF_ERROR(ParseItem());
      if (!Take(",") && !rest_.starts_with('}')) return Expected("',' or '}'");
    }
    SkipSpace();
    if (!rest_.empty()) return Expected("the end");
    if (!descr_ || !order_ || !shape_) {
      return Error(ErrorReason::kDamagedFile, "the .npy header lacks the key '%s'",
                   !descr_ ? "descr" : (!order_ ? "fortran_order" : "shape"));
    }
    TS_RETURN_IF_ERROR(descr_->AsOne().status());
    absl::StatusOr<StoredTensor> tensor = StoredTensor::Of(*std::move(descr_), *shape_);
    if (!tensor.ok())
      return MakeError(ErrorReason::kDamagedFile, std::string(tensor.status().message()));
    tensor->layout.axis_order = *order_;
    return tensor;
  }

 private:
  absl::Status ParseItem() {
    TS_ASSIGN_OR_RETURN(const std::string key, ParseString());
    if (!Take(":")) return Expected("':'");
    if (key == "descr") {
      TS_ASSIGN_OR_RETURN(descr_, ParseType(/*depth=*/0));
    } else if (key == "fortran_order") {
      const bool fortran = Take("True");
      if (!fortran && !Take("False")) return Expected("True or False");
      order_ = fortran ? AxisOrder::kColumnMajor : AxisOrder::kRowMajor;
    } else if (key == "shape") {
      TS_ASSIGN_OR_RETURN(shape_, ParseShape());
    } else {
      return Error(ErrorReason::kDamagedFile, "the .npy header has the unknown key %s", Quote(key));
    }
    return absl::OkStatus();
  }

  // A type is a code, or a list of members.
  absl::StatusOr<ElementType> ParseType(int depth) {
    if (!Take("[")) {
      TS_ASSIGN_OR_RETURN(const std::string code, ParseString());
      return ParseNumpyMember(code);
    }
    if (depth == kMaxNestingOfStructures)
      return Error(ErrorReason::kLimitExceeded, "its structures are nested over %d deep", depth);
    ElementType structure;
    while (!Take("]")) {
      TS_RETURN_IF_ERROR(ParseMember(depth + 1, structure));
      if (!Take(",") && !rest_.starts_with(']')) return Expected("',' or ']'");
    }
    return structure;
  }

  // A member is (NAME, TYPE) or (NAME, TYPE, SHAPE). NAME may be (TITLE, NAME), and is empty for a
  // gap.
  absl::Status ParseMember(int depth, ElementType& structure) {
    constexpr int64_t kBytesOfAField = 2048;
    TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfAField));
    if (!Take("(")) return Expected("a field");
    const bool has_title = Take("(");
    if (has_title && (!ParseString().ok() || !Take(","))) return Expected("a title");
    TS_ASSIGN_OR_RETURN(const std::string name, ParseString());
    if ((has_title && !Take(")")) || !Take(",")) return Expected("a field's type");
    TS_ASSIGN_OR_RETURN(ElementType member, ParseType(depth));
    Shape shape;
    if (Take(",")) {
      TS_ASSIGN_OR_RETURN(shape, ParseShape());
    }
    if (!Take(")")) return Expected("')'");
    if (name.empty()) member.fields.clear();
    return structure.Add(name, member, shape, structure.bytes);
  }

  absl::StatusOr<std::string> ParseString() {
    SkipSpace();
    if (!rest_.starts_with('\'') && !rest_.starts_with('"')) return Expected("a string");
    size_t close = 1;
    while (close < rest_.size() && rest_[close] != rest_.front())
      close += rest_[close] == '\\' ? 2 : 1;
    std::string text;
    // Python's \xNN is a code point, and has just two digits.
    const std::string escaped = absl::StrReplaceAll(std::string(rest_.substr(1, close - 1)),
                                                    {{R"(\\)", R"(\\)"}, {R"(\x)", R"(\u00)"}});
    if (close >= rest_.size() || !absl::CUnescape(escaped, &text)) return Expected("a string");
    rest_.remove_prefix(close + 1);
    return text;
  }

  absl::StatusOr<Shape> ParseShape() {
    if (!Take("(")) return Expected("a tuple");
    Shape shape;
    while (!Take(")")) {
      int64_t length = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
      if (error != std::errc()) return Expected("an axis length");
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2's long integers.
      shape.push_back(length);
      if (!Take(",") && !rest_.starts_with(')')) return Expected("',' or ')'");
    }
    if (shape.size() > kMaxRank) return TensorSpec::Make(DataType::kBool, shape).status();
    return shape;
  }

  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  absl::Status Expected(std::string_view what) const {
    return Error(ErrorReason::kDamagedFile, "the .npy header is damaged: expected %s at %s", what,
                 Quote(rest_.substr(0, 20)));
  }

  std::string_view rest_;
  const HeaderSource& file_;
  std::optional<ElementType> descr_;
  std::optional<AxisOrder> order_;
  std::optional<Shape> shape_;
};

}  // namespace

bool LooksLikeNpy(std::string_view start) { return start.starts_with(kMagic); }

absl::StatusOr<StoredType> ParseNumpyType(std::string_view descr) {
  const std::endian byte_order = descr.starts_with('>') ? std::endian::big : std::endian::little;
  const std::string_view code = WithoutByteOrder(descr);
  if (code == "?") return StoredType{DataType::kBool};
  if (const int64_t length = SizeIn(code); length > 0 && code.substr(1) == std::to_string(length)) {
    if (code.front() == 'S') return StoredType{.type = DataType::kBytes, .text_length = length};
    if (code.front() == 'U') return StoredType{DataType::kUnicode, byte_order, length};
  }
  for (const TypeTraits& traits : kDataTypes) {
    if (traits.kind != TypeKind::kExtended && TypeCode(traits) == code)
      return StoredType{traits.type, byte_order};
  }
  return Error(ErrorReason::kUnsupportedType, "the type %s is not supported: it is %s",
               Quote(descr), DescribeUnsupported(code));
}

absl::StatusOr<ElementType> ParseNumpyMember(std::string_view descr) {
  const absl::StatusOr<StoredType> type = ParseNumpyType(descr);
  if (type.ok()) return ElementType::Of(*type);
  const std::string_view code = WithoutByteOrder(descr);
  if (code.find_first_of("VfcMm") != 0 || SizeIn(code) == 0) return type.status();
  return ElementType{SizeIn(code), {{"", type}}};
}

absl::StatusOr<StoredTensor> ParseNpy(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const std::string start, file.ReadStart());
  if (!kMagic.starts_with(start.substr(0, kMagic.size()))) {
    return Error(ErrorReason::kDamagedFile, "this is not a .npy file: it starts with %s%s",
                 Quote(start.substr(0, kMagic.size())),
                 start.starts_with("PK") ? ", like a zip archive (.npz)" : "");
  }
  TS_RETURN_IF_ERROR(file.Require(0, kLengthOffset));
  const int major = static_cast<uint8_t>(start[kMagic.size()]);
  if (major < 1 || major > 3) {
    return Error(ErrorReason::kDamagedFile, ".npy version %d is not one of 1, 2 and 3", major);
  }
  const int64_t length_bytes = major == 1 ? 2 : 4;
  TS_RETURN_IF_ERROR(file.Require(kLengthOffset, length_bytes));
  const auto header_bytes =
      static_cast<int64_t>(DecodeLittleEndian(start.substr(kLengthOffset, length_bytes)));
  const int64_t header_offset = kLengthOffset + length_bytes;
  TS_RETURN_IF_ERROR(file.Require(header_offset, header_bytes));
  if (header_bytes > kMaxNpyHeaderBytes) {
    return Error(ErrorReason::kLimitExceeded, "the .npy header has %d bytes; the limit is %d",
                 header_bytes, kMaxNpyHeaderBytes);
  }
  constexpr int64_t kMaxGrowth = 16;  // Two bytes can be an axis, in a vector that doubles.
  TS_RETURN_IF_ERROR(file.Reserve(kMaxGrowth * header_bytes));
  TS_ASSIGN_OR_RETURN(std::string header, file.Read(header_offset, header_bytes));
  if (major < 3) {  // These versions are in Latin-1.
    for (const uint8_t code : std::exchange(header, "")) AppendCharacter(code, header);
  }
  TS_ASSIGN_OR_RETURN(StoredTensor tensor, DictionaryParser(header, file).Parse());
  tensor.byte_offset = header_offset + header_bytes;
  TS_RETURN_IF_ERROR(file.Require(tensor.byte_offset, tensor.layout.spec.byte_count()));
  return tensor;
}

absl::StatusOr<Contents> ReadNpy(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const StoredTensor tensor, ParseNpy(file));
  if (tensor.structure == nullptr) return Contents::Of(tensor);
  Contents::Builder builder(file);
  TS_RETURN_IF_ERROR(builder.AddTensor("", tensor));
  return std::move(builder).Finish();
}

std::optional<std::string> NumpyCodeOf(const TensorSpec& spec) {
  const std::optional<std::string> code =
      IsText(spec.type()) ? spec.TypeName() : TypeCode(TraitsOf(spec.type()));
  return code ? std::optional((ByteWidth(spec.type()) == 1 ? '|' : '<') + *code) : std::nullopt;
}

absl::StatusOr<std::string> EncodeNpyHeader(const TensorSpec& spec) {
  const std::optional<std::string> code = NumpyCodeOf(spec);
  if (!code) {
    return Error(ErrorReason::kUnsupportedType, ".npy cannot hold %s: use .safetensors",
                 NameOf(spec.type()));
  }
  std::string dictionary = absl::StrFormat("{'descr': '%s', 'fortran_order': False, 'shape': %s, }",
                                           *code, FormatShape(spec.shape()));

  // Version 1.0, whose 16-bit length is ample for kMaxRank axes. NumPy aligns the data to 64 bytes.
  constexpr size_t kAlignment = 64;
  dictionary.append(kAlignment - 1 - (kLengthOffset + 2 + dictionary.size()) % kAlignment, ' ');
  dictionary += '\n';
  return std::string(kMagic) + '\1' + '\0' + EncodeLittleEndian(dictionary.size(), 2) + dictionary;
}

}  // namespace tensorslice::format
