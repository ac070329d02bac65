#include <cstring>
#include <string_view>

#include "absl/strings/str_join.h"
#include "dataset.h"
#include "format/attributes.h"
#include "protocol.h"
#include "tensorslice/catalog.h"

namespace tensorslice::hdf5 {
namespace {

// netCDF declares its texts as ended by a NUL, and yet reads them whole.
bool EndsAtNul(hid_t attribute, H5T_str_t ending) {
  return ending != H5T_STR_NULLPAD &&
         H5Aexists_by_name(Id(H5Iget_file_id(attribute)), "/", "_NCProperties", H5P_DEFAULT) <= 0;
}

std::vector<std::string> ReadTexts(hid_t attribute, hid_t type, size_t count) {
  std::vector<std::string> texts;
  if (Checked(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> pointers(count + 1);
    Checked(H5Aread(attribute, type, static_cast<void*>(pointers.data())));
    for (char* text : std::span(pointers).first(count)) {
      texts.emplace_back(text != nullptr ? text : "");
      H5free_memory(text);
    }
    return texts;
  }
  const size_t width = H5Tget_size(type);
  std::string all(count * width, '\0');
  Checked(H5Aread(attribute, type, all.data()));
  const H5T_str_t ending = H5Tget_strpad(type);
  for (size_t i = 0; i < count; ++i) {
    std::string& text = texts.emplace_back(all.substr(i * width, width));
    text.erase(text.find_last_not_of('\0') + 1);
    if (const size_t nul = text.find('\0');
        nul != std::string::npos && EndsAtNul(attribute, ending))
      text.erase(nul);
    if (ending == H5T_STR_SPACEPAD) text.erase(text.find_last_not_of(' ') + 1);
  }
  return texts;
}

struct NumberType {
  format::StoredType served;
  Id memory;
};

// Returns no value unless `type` is a number's. JSON's readers have nothing wider than a double.
std::optional<NumberType> NumberTypeFor(hid_t type) {
  const Type tree = TypeOf(type);
  if (!tree.is_plain()) return std::nullopt;
  if (tree.plain.served.type != DataType::kFloat128)
    return NumberType{tree.plain.served, MemoryTypeOf(type)};
  return NumberType{{DataType::kFloat64}, Id(H5Tcopy(H5T_IEEE_F64LE))};
}

// Returns as JSON the array of `shape` at `value`, which has `type` in memory.
std::string Spell(hid_t type, std::span<const hsize_t> shape, const char* value) {
  size_t bytes = H5Tget_size(type);
  std::vector<std::string> parts;
  if (!shape.empty()) {
    for (const hsize_t length : shape.subspan(1)) bytes *= length;
    for (hsize_t i = 0; i < shape.front(); ++i)
      parts.push_back(Spell(type, shape.subspan(1), value + i * bytes));
    return '[' + absl::StrJoin(parts, ",") + ']';
  }
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_ARRAY) return Spell(Id(H5Tget_super(type)), ShapeOfArray(type), value);
  if (kind == H5T_VLEN) {
    const hvl_t list = ValuesIn<hvl_t>({value, sizeof(hvl_t)}).front();
    return Spell(Id(H5Tget_super(type)), std::array<hsize_t, 1>{list.len},
                 static_cast<const char*>(list.p));
  }
  if (kind == H5T_STRING) {
    if (Checked(H5Tis_variable_str(type)) == 0)
      return format::QuoteJson({value, strnlen(value, bytes)});
    const char* const text = ValuesIn<const char*>({value, bytes}).front();
    return format::QuoteJson(text != nullptr ? text : "");
  }
  if (HasMembers(type)) {
    for (int i = 0; i < Checked(H5Tget_nmembers(type)); ++i) {
      parts.push_back(
          format::QuoteJson(NameOfMember(type, i)) + ':' +
          Spell(Id(H5Tget_member_type(type, i)), {}, value + H5Tget_member_offset(type, i)));
    }
    return '{' + absl::StrJoin(parts, ",") + '}';
  }
  const std::optional<NumberType> number = NumberTypeFor(type);
  if (!number) return "null";
  std::string room(value, bytes);
  room.resize(std::max<size_t>(bytes, number->served.bytes()));
  Checked(H5Tconvert(type, number->memory, 1, room.data(), nullptr, H5P_DEFAULT));
  return format::SpellNumber(number->served,
                             std::as_bytes(std::span(room)).first(number->served.bytes()));
}

std::vector<std::string> SpellAll(hid_t attribute, hid_t type, hid_t space, size_t count) {
  std::vector<std::string> values;
  if (count == 0) return values;
  const size_t width = H5Tget_size(type);
  std::string bytes(count * width, '\0');
  Checked(H5Aread(attribute, type, bytes.data()));
  for (size_t at = 0; at < bytes.size(); at += width) values.push_back(Spell(type, {}, &bytes[at]));
#if H5_VERSION_GE(1, 12, 0)
  H5Treclaim(type, space, H5P_DEFAULT, bytes.data());
#else
  H5Dvlen_reclaim(type, space, H5P_DEFAULT, bytes.data());
#endif
  return values;
}

void ReadAttribute(hid_t object, const char* name, format::AttributeSet& attributes) {
  const Id attribute(H5Aopen(object, name, H5P_DEFAULT));
  const Id type(H5Aget_type(attribute));
  const Id space(H5Aget_space(attribute));
  const std::vector<hsize_t> lengths = ShapeOf(space);
  const size_t count = Checked(H5Sget_simple_extent_npoints(space));
  const Shape shape = count == 0 ? Shape{0} : Shape(lengths.begin(), lengths.end());
  if (count > kMaxAttributeBytes || count * H5Tget_size(type) > 8 * kMaxAttributeBytes)
    return attributes.MarkTooLarge();
  if (H5Tget_class(type) == H5T_STRING) {
    if (count > 0) return attributes.AddTexts(name, shape, ReadTexts(attribute, type, count));
    const bool is_empty_text = lengths.empty() && Checked(H5Tis_variable_str(type)) == 0;
    return is_empty_text ? attributes.AddTexts(name, {}, std::vector<std::string>(1))
                         : attributes.AddTexts(name, shape, {});
  }
  const bool is_list = H5Tget_class(type) == H5T_VLEN || H5Tget_class(type) == H5T_ARRAY;
  if (is_list || HasMembers(type))
    return attributes.AddJson(name, shape, is_list ? "list" : "structure",
                              SpellAll(attribute, type, space, count));
  const std::optional<NumberType> number = NumberTypeFor(type);
  if (!number)
    return attributes.AddJson(
        name, {}, H5Tget_class(type) == H5T_REFERENCE ? "reference" : "opaque", {"null"});
  std::vector<std::byte> bytes(count * number->served.bytes());
  if (count > 0) Checked(H5Aread(attribute, number->memory, bytes.data()));
  attributes.AddNumbers(name, shape, number->served, bytes);
}

}  // namespace

format::AttributeSet ReadAttributes(hid_t object) {
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5A_info_t*, void* out) -> herr_t {
    static_cast<std::vector<std::string>*>(out)->emplace_back(name);
    return 0;
  };
  Checked(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &names));
  format::AttributeSet attributes;
  for (const std::string& name : names) {
    if (name != "DIMENSION_LIST" && name != "REFERENCE_LIST")
      ReadAttribute(object, name.c_str(), attributes);
  }
  return attributes;
}

format::AttributeSet ReadOneAttribute(hid_t object, const char* name) {
  format::AttributeSet attributes;
  if (Checked(H5Aexists(object, name)) > 0) ReadAttribute(object, name, attributes);
  return attributes;
}

std::vector<hobj_ref_t> ReadScales(hid_t dataset, size_t rank) {
  constexpr const char* kName = "DIMENSION_LIST";
  if (rank == 0 || Checked(H5Aexists(dataset, kName)) == 0) return {};
  const Id attribute(H5Aopen(dataset, kName, H5P_DEFAULT));
  std::vector<hvl_t> lists(rank);
  if (ShapeOf(Id(H5Aget_space(attribute))) != std::vector<hsize_t>{rank} ||
      H5Aread(attribute, Id(H5Tvlen_create(H5T_STD_REF_OBJ)), lists.data()) < 0)
    return {};
  std::vector<hobj_ref_t> scales;
  for (const hvl_t& list : lists) {
    scales.push_back(list.len > 0 ? static_cast<const hobj_ref_t*>(list.p)[list.len - 1] : 0);
    H5free_memory(list.p);
  }
  return scales;
}

}  // namespace tensorslice::hdf5
