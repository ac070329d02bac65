#include "types.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "absl/strings/ascii.h"
#include "format/npy.h"

namespace tensorslice::hdf5 {
namespace {

// Where a float has its bits.
struct FloatFields {
  static FloatFields Of(hid_t type) {
    FloatFields fields{H5Tget_size(type)};
    Checked(H5Tget_fields(type, &fields.sign, &fields.exponent, &fields.exponent_bits,
                          &fields.mantissa, &fields.mantissa_bits));
    fields.bias = H5Tget_ebias(type);
    fields.norm = H5Tget_norm(type);
    return fields;
  }

  static FloatFields Of(DataType type) {
    if (type == DataType::kFloat128) return {16, 79, 64, 15, 0, 64, 16383, H5T_NORM_NONE};
    const size_t bits = size_t{8} * ByteWidth(type);
    const size_t exponent_bits = TraitsOf(type).exponent_bits;
    const size_t mantissa_bits = bits - 1 - exponent_bits;
    return {bits / 8,
            bits - 1,
            mantissa_bits,
            exponent_bits,
            0,
            mantissa_bits,
            (size_t{1} << (exponent_bits - 1)) - 1,
            H5T_NORM_IMPLIED};
  }

  // Whether a float of this kind has all numbers of `other`, and is at least as wide.
  bool Holds(const FloatFields& other) const {
    const auto precision = [](const FloatFields& each) {
      return each.mantissa_bits + (each.norm == H5T_NORM_IMPLIED ? 1 : 0);
    };
    return bytes >= other.bytes && precision(*this) >= precision(other) && bias >= other.bias &&
           other.exponent_bits < 32 && size_t{1} << other.exponent_bits <= other.bias + bias + 2;
  }

  bool operator==(const FloatFields&) const = default;

  size_t bytes = 0;
  size_t sign = 0;
  size_t exponent = 0;
  size_t exponent_bits = 0;
  size_t mantissa = 0;
  size_t mantissa_bits = 0;
  size_t bias = 0;
  H5T_norm_t norm = H5T_NORM_IMPLIED;
};

[[noreturn]] void RefuseNumbers(hid_t type) {
  throw Failure::NotServed(
      absl::StrFormat("of numbers in %d bytes that no type of NumPy holds", H5Tget_size(type)));
}

// `has_its_bits` says whether the type is `served`, but for its byte order.
PlainType NumberAs(hid_t type, DataType served, bool has_its_bits) {
  const H5T_order_t order = H5Tget_order(type);
  if (!has_its_bits || H5Tget_offset(type) != 0 || (order != H5T_ORDER_LE && order != H5T_ORDER_BE))
    return {{served}, /*is_converted=*/true};
  return {{served, order == H5T_ORDER_BE && ByteWidth(served) > 1 ? std::endian::big
                                                                  : std::endian::little}};
}

PlainType IntegerOf(hid_t type, TypeKind kind) {
  const size_t bytes = H5Tget_size(type);
  for (const TypeTraits& traits : kDataTypes) {
    if (traits.kind == kind && std::cmp_greater_equal(traits.bytes, bytes))
      return NumberAs(type, traits.type, std::cmp_equal(8 * traits.bytes, H5Tget_precision(type)));
  }
  RefuseNumbers(type);
}

// As in h5py, an unusual float becomes the narrowest of NumPy's that holds it.
PlainType FloatOf(hid_t type) {
  using enum DataType;
  const FloatFields fields = FloatFields::Of(type);
  for (const DataType served : {kBfloat16, kFloat16, kFloat32, kFloat64, kFloat128}) {
    const FloatFields usual = FloatFields::Of(served);
    if (usual == fields || (served != kBfloat16 && usual.Holds(fields)))
      return NumberAs(type, served, usual == fields);
  }
  RefuseNumbers(type);
}

// Returns no value unless `type` is two usual floats of the type `half`.
std::optional<PlainType> ComplexOf(hid_t type, hid_t half) {
  const size_t bytes = H5Tget_size(half);
  if (H5Tget_class(half) != H5T_FLOAT || (bytes != 4 && bytes != 8) ||
      H5Tget_size(type) != 2 * bytes)
    return std::nullopt;
  PlainType part = FloatOf(half);
  part.served.type = bytes == 4 ? DataType::kComplex64 : DataType::kComplex128;
  return part.is_converted ? std::nullopt : std::optional(part);
}

// Returns the names of two members, in lower case with a space between, or else nothing.
std::string PairOf(hid_t type) {
  if (H5Tget_nmembers(type) != 2) return "";
  return absl::AsciiStrToLower(NameOfMember(type, 0) + ' ' + NameOfMember(type, 1));
}

// These are the names that h5py, MATLAB and some others give to a complex number's parts.
std::optional<PlainType> ComplexOfCompound(hid_t type) {
  if (const std::string names = PairOf(type);
      names != "r i" && names != "real imag" && names != "re im")
    return std::nullopt;
  const Id real(H5Tget_member_type(type, 0));
  const bool is_pair = H5Tequal(real, Id(H5Tget_member_type(type, 1))) > 0 &&
                       H5Tget_member_offset(type, 0) == 0 &&
                       H5Tget_member_offset(type, 1) == H5Tget_size(real);
  return is_pair ? ComplexOf(type, real) : std::nullopt;
}

// h5py has a bool as an enumeration. Any other enumeration is served as its numbers.
PlainType EnumerationOf(hid_t type) {
  const PlainType number = PlainTypeOf(Id(H5Tget_super(type)));
  std::array<uint8_t, 2> values{};
  if (number.is_converted || H5Tget_size(type) != 1 || PairOf(type) != "false true") return number;
  for (const unsigned i : {0, 1}) Checked(H5Tget_member_value(type, i, &values[i]));
  return values[0] == 0 && values[1] == 1 ? PlainType{{DataType::kBool}} : number;
}

// Anything may follow the NUL that ends a text, and Fortran pads with spaces.
PlainType TextTypeOf(hid_t type) {
  const size_t bytes = H5Tget_size(type);
  if (Checked(H5Tis_variable_str(type)) > 0 || (bytes > 1 && H5Tget_cset(type) == H5T_CSET_UTF8))
    return {{DataType::kUnicode}, /*is_converted=*/true};
  const H5T_str_t padding = H5Tget_strpad(type);
  return {{.type = DataType::kBytes, .text_length = static_cast<int64_t>(bytes)},
          padding == H5T_STR_SPACEPAD || (padding == H5T_STR_NULLTERM && bytes > 1)};
}

// h5py can keep NumPy's types as opaque data, with their code in the tag.
PlainType OpaqueOf(hid_t type) {
  constexpr std::string_view kPrefix = "NUMPY:";
  const std::string tag = TakeText(H5Tget_tag(type));
  const auto stored =
      format::ParseNumpyType(tag.starts_with(kPrefix) ? tag.substr(kPrefix.size()) : "");
  if (stored.ok() && stored->type != DataType::kUnicode &&
      std::cmp_equal(stored->bytes(), H5Tget_size(type)))
    return {*stored};
  throw Failure::NotServed("of opaque data");
}

}  // namespace

bool HasMembers(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  return kind == H5T_ARRAY || (kind == H5T_COMPOUND && !ComplexOfCompound(type));
}

std::string NameOfMember(hid_t type, unsigned member) {
  return TakeText(H5Tget_member_name(type, member));
}

std::vector<hsize_t> ShapeOfArray(hid_t type) {
  std::vector<hsize_t> shape(Checked(H5Tget_array_ndims(type)));
  Checked(H5Tget_array_dims2(type, shape.data()));
  return shape;
}

PlainType PlainTypeOf(hid_t type) {
  std::optional<PlainType> complex;
  switch (Checked(H5Tget_class(type))) {
    case H5T_INTEGER:
      return IntegerOf(type,
                       H5Tget_sign(type) == H5T_SGN_2 ? TypeKind::kSigned : TypeKind::kUnsigned);
    case H5T_BITFIELD:
      return IntegerOf(type, TypeKind::kUnsigned);
    case H5T_FLOAT:
      return FloatOf(type);
    case H5T_ENUM:
      return EnumerationOf(type);
    case H5T_STRING:
      return TextTypeOf(type);
    case H5T_OPAQUE:
      return OpaqueOf(type);
    case H5T_COMPOUND:
      complex = ComplexOfCompound(type);
      break;
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX:
      complex = ComplexOf(type, Id(H5Tget_super(type)));
      break;
#endif
    case H5T_REFERENCE:
      throw Failure::NotServed("of references");
    case H5T_VLEN:
      throw Failure::NotServed("of lists that differ in length");
    default:
      throw Failure::NotServed("of HDF5's times");
  }
  if (!complex) throw Failure::NotServed("of unusual complex numbers");
  return *complex;
}

Type TypeOf(hid_t type, int depth) {
  if (depth > format::kMaxNestingOfStructures)
    throw Failure::NotServed(
        absl::StrFormat("of structures nested over %d deep", format::kMaxNestingOfStructures));
  Type tree{H5Tget_size(type)};
  const H5T_class_t kind = H5Tget_class(type);
  if (!HasMembers(type)) {
    try {
      tree.plain = PlainTypeOf(type);
    } catch (const Failure& failure) {
      if (failure.reason() != ErrorReason::kUnsupportedFormat) throw;
      tree.refusal = failure.what();
      // These have other sizes in memory than in the file, which moves the members after them.
      tree.plain.is_converted = kind == H5T_VLEN || kind == H5T_REFERENCE;
    }
  } else if (kind == H5T_ARRAY) {
    tree.members.emplace_back(TypeOf(Id(H5Tget_super(type)), depth + 1)).shape = ShapeOfArray(type);
  } else {
    for (int i = 0; i < Checked(H5Tget_nmembers(type)); ++i) {
      Type& member = tree.members.emplace_back(TypeOf(Id(H5Tget_member_type(type, i)), depth + 1));
      member.name = NameOfMember(type, i);
      member.offset = H5Tget_member_offset(type, i);
    }
    if (tree.members.empty()) tree.refusal = "its structures are empty";
  }
  for (const Type& member : tree.members) tree.plain.is_converted |= member.plain.is_converted;
  return tree;
}

Id MemoryTypeOf(hid_t type) {
  const auto [served, is_converted] = PlainTypeOf(type);
  const TypeKind kind = TraitsOf(served.type).kind;
  if (!is_converted || kind == TypeKind::kText) {
    Id memory(H5Tcopy(type));
    if (kind == TypeKind::kText && is_converted) Checked(H5Tset_strpad(memory, H5T_STR_NULLPAD));
    return memory;
  }
  const size_t bytes = ByteWidth(served.type);
  if (kind == TypeKind::kSigned || kind == TypeKind::kUnsigned) {
    const hid_t narrowest = H5Tget_class(type) == H5T_BITFIELD ? H5T_STD_B8LE
                            : kind == TypeKind::kSigned        ? H5T_STD_I8LE
                                                               : H5T_STD_U8LE;
    Id memory(H5Tcopy(narrowest));
    Checked(H5Tset_precision(memory, 8 * bytes));
    return memory;
  }
  const FloatFields fields = FloatFields::Of(served.type);
  Id memory(H5Tcopy(H5T_IEEE_F64LE));
  Checked(H5Tset_precision(memory, 128));  // Makes room for any fields.
  Checked(H5Tset_fields(memory, fields.sign, fields.exponent, fields.exponent_bits, 0,
                        fields.mantissa_bits));
  Checked(H5Tset_precision(memory, fields.sign + 1));
  Checked(H5Tset_size(memory, bytes));
  Checked(H5Tset_ebias(memory, fields.bias));
  Checked(H5Tset_norm(memory, fields.norm));
  return memory;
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
