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
};

enum class TypeKind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex };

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
});

constexpr const TypeTraits& TraitsOf(DataType type) {
  return kDataTypes[static_cast<size_t>(type)];
}
constexpr std::string_view NameOf(DataType type) { return TraitsOf(type).name; }
constexpr int ByteWidth(DataType type) { return TraitsOf(type).bytes; }

// Returns the type that NameOf calls `name`, or kUnsupportedType if there is none.
absl::StatusOr<DataType> ParseDataType(std::string_view name);

// Returns the value of the float type `type` that is nearest to `value`. Ties go to even, and
// overflow gives infinity. `type` must not be float8_e4m3fn, which has no infinity.
double RoundToType(double value, DataType type);

}  // namespace tensorslice
