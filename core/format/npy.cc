#include "format/npy.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

#include "field_reader.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kLengthOffset = kMagic.size() + 2;  // After the major and minor version.

// Returns NumPy's code without its byte order, such as "f4", or no value if NumPy lacks the type.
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
    case TypeKind::kFloat:
    case TypeKind::kPacked:
      if (traits.bytes > 1 && traits.type != DataType::kBfloat16) return code('f');
  }
  return std::nullopt;
}

std::string_view DescribeUnsupported(std::string_view code) {
  if (code.starts_with('O')) return "an object array";
  if (code.starts_with('U') || code.starts_with('S')) return "a string array";
  if (code.starts_with('M') || code.starts_with('m'))
    return "a date or time array in multiples of a unit";
  if (code.starts_with('V') || code == "f1") {
    return "an untyped array (NumPy saves bfloat16 and float8 so: use .safetensors for them)";
  }
  if (code == "f12" || code == "f16" || code == "c24" || code == "c32") {
    return "a long double array";
  }
  return "an array of unknown type";
}

// Parses the one shape of Python literal that a header is.
class DictionaryParser {
 public:
  explicit DictionaryParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<Layout> Parse() {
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
    TS_ASSIGN_OR_RETURN(const StoredType element, ParseNumpyType(*descr_));
    auto spec = TensorSpec::Make(element.type, *shape_);
    if (!spec.ok())
      return MakeError(ErrorReason::kDamagedFile, std::string(spec.status().message()));
    return Layout{*std::move(spec), *order_, element.byte_order};
  }

 private:
  absl::Status ParseItem() {
    TS_ASSIGN_OR_RETURN(const std::string_view key, ParseString());
    if (!Take(":")) return Expected("':'");
    if (key == "descr") {
      if (Take("[")) {
        return Error(ErrorReason::kUnsupportedType, "a structured array is not supported");
      }
      TS_ASSIGN_OR_RETURN(descr_, ParseString());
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

  absl::StatusOr<std::string_view> ParseString() {
    SkipSpace();
    const bool quoted = rest_.starts_with('\'') || rest_.starts_with('"');
    const size_t close = quoted ? rest_.find(rest_.front(), 1) : std::string_view::npos;
    if (close == std::string_view::npos) return Expected("a string");
    const std::string_view text = rest_.substr(1, close - 1);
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
  std::optional<std::string_view> descr_;
  std::optional<AxisOrder> order_;
  std::optional<Shape> shape_;
};

}  // namespace

bool LooksLikeNpy(std::string_view start) { return start.starts_with(kMagic); }

absl::StatusOr<StoredType> ParseNumpyType(std::string_view descr) {
  const std::endian byte_order = descr.starts_with('>') ? std::endian::big : std::endian::little;
  std::string_view code = descr;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code == "?") return StoredType{DataType::kBool};
  for (const TypeTraits& traits : kDataTypes) {
    if (TypeCode(traits) == code) return StoredType{traits.type, byte_order};
  }
  return Error(ErrorReason::kUnsupportedType, "the type %s is not supported: it is %s",
               Quote(descr), DescribeUnsupported(code));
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
  TS_ASSIGN_OR_RETURN(const std::string header, file.Read(header_offset, header_bytes));
  TS_ASSIGN_OR_RETURN(Layout layout, DictionaryParser(header).Parse());
  TS_RETURN_IF_ERROR(file.Require(header_offset + header_bytes, layout.spec.byte_count()));
  return StoredTensor{std::move(layout), header_offset + header_bytes};
}

absl::StatusOr<Contents> ReadNpy(const HeaderSource& file) {
  TS_ASSIGN_OR_RETURN(const StoredTensor tensor, ParseNpy(file));
  return Contents::Of(tensor);
}

absl::StatusOr<std::string> EncodeNpyHeader(const TensorSpec& spec) {
  const std::optional<std::string> code = TypeCode(TraitsOf(spec.type()));
  if (!code) {
    return Error(ErrorReason::kUnsupportedType, ".npy cannot hold %s: use .safetensors",
                 NameOf(spec.type()));
  }
  std::string dictionary =
      absl::StrFormat("{'descr': '%c%s', 'fortran_order': False, 'shape': %s, }",
                      ByteWidth(spec.type()) == 1 ? '|' : '<', *code, FormatShape(spec.shape()));

  // Version 1.0, whose 16-bit length is ample for kMaxRank axes. NumPy aligns the data to 64 bytes.
  constexpr size_t kAlignment = 64;
  dictionary.append(kAlignment - 1 - (kLengthOffset + 2 + dictionary.size()) % kAlignment, ' ');
  dictionary += '\n';
  return std::string(kMagic) + '\1' + '\0' + EncodeLittleEndian(dictionary.size(), 2) + dictionary;
}

}  // namespace tensorslice::format
