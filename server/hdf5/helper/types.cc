#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "dataset.h"

namespace tensorslice::hdf5 {
namespace {

using format::StoredType;

StoredType WithOrderOf(hid_t type, TypeKind kind, int exponent_bits = 0) {
  const size_t bytes = H5Tget_size(type);
  const H5T_order_t order = H5Tget_order(type);
  const auto* found = std::ranges::find_if(kDataTypes, [&](const TypeTraits& traits) {
    return traits.kind == kind && static_cast<size_t>(traits.bytes) == bytes &&
           traits.exponent_bits == exponent_bits;
  });
  if (found == kDataTypes.end() || H5Tget_precision(type) != 8 * bytes ||
      H5Tget_offset(type) != 0 || (order != H5T_ORDER_LE && order != H5T_ORDER_BE))
    throw Failure::NotServed(absl::StrFormat("of unusual numbers in %d bytes", bytes));
  return {found->type, order == H5T_ORDER_BE && bytes > 1 ? std::endian::big : std::endian::little};
}

StoredType FloatOf(hid_t type) {
  size_t sign = 0;
  size_t exponent = 0;
  size_t exponent_bits = 0;
  size_t mantissa = 0;
  size_t mantissa_bits = 0;
  Checked(H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits));
  const bool is_ieee = H5Tget_size(type) > 1 && exponent_bits > 0 && exponent_bits < 16 &&
                       mantissa == 0 && exponent == mantissa_bits &&
                       sign == exponent + exponent_bits && sign + 1 == 8 * H5Tget_size(type) &&
                       H5Tget_ebias(type) + 1 == size_t{1} << (exponent_bits - 1) &&
                       H5Tget_norm(type) == H5T_NORM_IMPLIED;
  return WithOrderOf(type, TypeKind::kFloat, is_ieee ? static_cast<int>(exponent_bits) : -1);
}

StoredType ComplexOf(hid_t type, hid_t half) {
  const StoredType part = FloatOf(half);
  if (ByteWidth(part.type) < 4 || H5Tget_size(type) != 2 * H5Tget_size(half))
    throw Failure::NotServed("of unusual complex numbers");
  return {part.type == DataType::kFloat32 ? DataType::kComplex64 : DataType::kComplex128,
          part.byte_order};
}

// Returns the names of two members, in lower case with a space between, or else nothing.
std::string PairOf(hid_t type) {
  std::string names;
  for (unsigned i = 0; i < 2 && H5Tget_nmembers(type) == 2; ++i) {
    char* name = H5Tget_member_name(type, i);
    if (name == nullptr) throw Failure::OfLibrary();
    names.append(i == 0 ? "" : " ").append(absl::AsciiStrToLower(name));
    H5free_memory(name);
  }
  return names;
}

// h5py has a bool as an enumeration. Any other enumeration is served as its numbers.
StoredType EnumerationOf(hid_t type) {
  const StoredType number = StoredTypeOf(Id(H5Tget_super(type)));
  std::array<uint8_t, 2> values{};
  if (H5Tget_size(type) != 1 || PairOf(type) != "false true") return number;
  for (const unsigned i : {0, 1}) Checked(H5Tget_member_value(type, i, &values[i]));
  return values[0] == 0 && values[1] == 1 ? StoredType{DataType::kBool} : number;
}

// These are the names that h5py, MATLAB and some others give to a complex number's parts.
StoredType CompoundOf(hid_t type) {
  if (const std::string names = PairOf(type);
      names == "r i" || names == "real imag" || names == "re im") {
    const Id real(H5Tget_member_type(type, 0));
    if (H5Tget_class(real) == H5T_FLOAT && H5Tequal(real, Id(H5Tget_member_type(type, 1))) > 0 &&
        H5Tget_member_offset(type, 0) == 0 && H5Tget_member_offset(type, 1) == H5Tget_size(real))
      return ComplexOf(type, real);
  }
  throw Failure::NotServed("of structures");
}

}  // namespace

StoredType StoredTypeOf(hid_t type) {
  switch (Checked(H5Tget_class(type))) {
    case H5T_INTEGER:
      return WithOrderOf(type,
                         H5Tget_sign(type) == H5T_SGN_2 ? TypeKind::kSigned : TypeKind::kUnsigned);
    case H5T_BITFIELD:
      return WithOrderOf(type, TypeKind::kUnsigned);
    case H5T_FLOAT:
      return FloatOf(type);
    case H5T_ENUM:
      return EnumerationOf(type);
    case H5T_COMPOUND:
      return CompoundOf(type);
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX:
      return ComplexOf(type, Id(H5Tget_super(type)));
#endif
    case H5T_STRING:
      throw Failure::NotServed("of strings");
    case H5T_REFERENCE:
      throw Failure::NotServed("of references");
    case H5T_VLEN:
    case H5T_ARRAY:
      throw Failure::NotServed("of nested arrays");
    default:
      throw Failure::NotServed("of opaque data");
  }
}

std::string EncodeIfUnknownToNetcdf(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  if (kind != H5T_ARRAY && kind != H5T_BITFIELD && H5Tdetect_class(type, H5T_REFERENCE) <= 0)
    return "";
  size_t bytes = 0;
  Checked(H5Tencode(type, nullptr, &bytes));
  std::string encoded(bytes, '\0');
  Checked(H5Tencode(type, encoded.data(), &bytes));
  return encoded;
}

}  // namespace tensorslice::hdf5
