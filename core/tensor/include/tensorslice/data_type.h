#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace tensorslice {

enum class DataType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kFloat8E4m3fn,
  kFloat8E5m2,
  kFloat8E4m3fnuz,
  kFloat8E5m2fnuz,
  kFloat8E8m0fnu,
  kFloat4E2m1fnX2,  // An element is a byte with two 4-bit floats, the first in its low half.

  // Times count their unit in an int64_t, dates from 1970. The lowest value is NaT.
  kDatetime64,
  kDatetime64Years,
  kDatetime64Months,
  kDatetime64Weeks,
  kDatetime64Days,
  kDatetime64Hours,
  kDatetime64Minutes,
  kDatetime64Seconds,
  kDatetime64Ms,
  kDatetime64Us,
  kDatetime64Ns,
  kDatetime64Ps,
  kDatetime64Fs,
  kDatetime64As,
  kTimedelta64,
  kTimedelta64Years,
  kTimedelta64Months,
  kTimedelta64Weeks,
  kTimedelta64Days,
  kTimedelta64Hours,
  kTimedelta64Minutes,
  kTimedelta64Seconds,
  kTimedelta64Ms,
  kTimedelta64Us,
  kTimedelta64Ns,
  kTimedelta64Ps,
  kTimedelta64Fs,
  kTimedelta64As,

  kFloat128,  // The 80-bit float of x86, and 6 bytes that mean nothing.

  // An element of text is TensorSpec::text_length() characters, padded with zeros, as in NumPy. The
  // type's own width is that of one character.
  kBytes,    // A character is a byte.
  kUnicode,  // A character is a code point, in a uint32_t.
};

enum class TypeKind : uint8_t {
  kBool,
  kSigned,
  kUnsigned,
  kFloat,
  kComplex,
  kPacked,
  kExtended,
  kText,
  kDatetime,
  kTimedelta
};

struct TypeTraits {
  DataType type;
  std::string_view name;  // As NumPy and ml_dtypes spell it.
  TypeKind kind;
  int bytes;
  int exponent_bits = 0;  // Of a float, or of each half of a complex number.
};

// Every type, in the order of the enum.
inline constexpr auto kDataTypes = std::to_array<TypeTraits>({
    {DataType::kBool, "bool", TypeKind::kBool, 1},
    {DataType::kInt8, "int8", TypeKind::kSigned, 1},
    {DataType::kInt16, "int16", TypeKind::kSigned, 2},
    {DataType::kInt32, "int32", TypeKind::kSigned, 4},
    {DataType::kInt64, "int64", TypeKind::kSigned, 8},
    {DataType::kUint8, "uint8", TypeKind::kUnsigned, 1},
    {DataType::kUint16, "uint16", TypeKind::kUnsigned, 2},
    {DataType::kUint32, "uint32", TypeKind::kUnsigned, 4},
    {DataType::kUint64, "uint64", TypeKind::kUnsigned, 8},
    {DataType::kFloat16, "float16", TypeKind::kFloat, 2, 5},
    {DataType::kBfloat16, "bfloat16", TypeKind::kFloat, 2, 8},
    {DataType::kFloat32, "float32", TypeKind::kFloat, 4, 8},
    {DataType::kFloat64, "float64", TypeKind::kFloat, 8, 11},
    {DataType::kComplex64, "complex64", TypeKind::kComplex, 8, 8},
    {DataType::kComplex128, "complex128", TypeKind::kComplex, 16, 11},
    {DataType::kFloat8E4m3fn, "float8_e4m3fn", TypeKind::kFloat, 1, 4},
    {DataType::kFloat8E5m2, "float8_e5m2", TypeKind::kFloat, 1, 5},
    {DataType::kFloat8E4m3fnuz, "float8_e4m3fnuz", TypeKind::kFloat, 1, 4},
    {DataType::kFloat8E5m2fnuz, "float8_e5m2fnuz", TypeKind::kFloat, 1, 5},
    {DataType::kFloat8E8m0fnu, "float8_e8m0fnu", TypeKind::kFloat, 1, 8},
    {DataType::kFloat4E2m1fnX2, "float4_e2m1fn_x2", TypeKind::kPacked, 1},
    {DataType::kDatetime64, "datetime64", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Years, "datetime64[Y]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Months, "datetime64[M]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Weeks, "datetime64[W]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Days, "datetime64[D]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Hours, "datetime64[h]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Minutes, "datetime64[m]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Seconds, "datetime64[s]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Ms, "datetime64[ms]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Us, "datetime64[us]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Ns, "datetime64[ns]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Ps, "datetime64[ps]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64Fs, "datetime64[fs]", TypeKind::kDatetime, 8},
    {DataType::kDatetime64As, "datetime64[as]", TypeKind::kDatetime, 8},
    {DataType::kTimedelta64, "timedelta64", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Years, "timedelta64[Y]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Months, "timedelta64[M]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Weeks, "timedelta64[W]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Days, "timedelta64[D]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Hours, "timedelta64[h]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Minutes, "timedelta64[m]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Seconds, "timedelta64[s]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Ms, "timedelta64[ms]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Us, "timedelta64[us]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Ns, "timedelta64[ns]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Ps, "timedelta64[ps]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64Fs, "timedelta64[fs]", TypeKind::kTimedelta, 8},
    {DataType::kTimedelta64As, "timedelta64[as]", TypeKind::kTimedelta, 8},
    {DataType::kFloat128, "float128", TypeKind::kExtended, 16},
    {DataType::kBytes, "bytes", TypeKind::kText, 1},
    {DataType::kUnicode, "str", TypeKind::kText, 4},
});

constexpr const TypeTraits& TraitsOf(DataType type) {
  return kDataTypes[static_cast<size_t>(type)];
}
constexpr std::string_view NameOf(DataType type) { return TraitsOf(type).name; }
constexpr int ByteWidth(DataType type) { return TraitsOf(type).bytes; }

// Returns the type of each half of a complex number. Any other type is its own part.
constexpr DataType PartOf(DataType type) {
  if (type == DataType::kComplex64) return DataType::kFloat32;
  return type == DataType::kComplex128 ? DataType::kFloat64 : type;
}

constexpr bool IsText(DataType type) { return TraitsOf(type).kind == TypeKind::kText; }
constexpr bool IsInteger(DataType type) {
  return TraitsOf(type).kind == TypeKind::kSigned || TraitsOf(type).kind == TypeKind::kUnsigned;
}
constexpr bool IsReal(DataType type) {
  return IsInteger(type) || TraitsOf(type).kind == TypeKind::kFloat;
}
constexpr bool IsTime(DataType type) { return TraitsOf(type).kind >= TypeKind::kDatetime; }

// Returns the unit of a time in NumPy's spelling, such as "ns", or "" for any other type.
constexpr std::string_view UnitOf(DataType type) {
  const std::string_view name = NameOf(type);
  const size_t start = name.find('[') + 1;
  return start == 0 ? "" : name.substr(start, name.size() - start - 1);
}

// Returns the type of numbers that kernels take an element, or a character, for.
constexpr DataType NumberTypeOf(DataType type) {
  if (IsTime(type)) return DataType::kInt64;
  if (type == DataType::kFloat128) return DataType::kComplex128;
  if (type == DataType::kUnicode) return DataType::kUint32;
  return type == DataType::kBytes || type == DataType::kFloat4E2m1fnX2 ? DataType::kUint8 : type;
}

// Returns the type that NameOf calls `name`, or kUnsupportedType if there is none.
absl::StatusOr<DataType> ParseDataType(std::string_view name);

// Returns the value of the float type `type` that is nearest to `value`. Ties go to even, and
// overflow gives infinity. `type` must have an infinity, which of the 8-bit floats only float8_e5m2
// does.
double RoundToType(double value, DataType type);

}  // namespace tensorslice
