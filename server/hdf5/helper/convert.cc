#include "convert.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "decode/decompressor.h"
#include "filters.h"
#include "protocol.h"
#include "types.h"

namespace tensorslice::hdf5 {
namespace {

// The most that a chunk of the dataset at hand decompresses to. The library tells a filter no size.
size_t chunk_room = 0;

template <size_t kPlugin>
size_t UndoFilter(unsigned /*flags*/, size_t setting_count, const unsigned* settings, size_t bytes,
                  size_t* capacity, void** buffer) {
  std::vector<uint32_t> filter = {kPluginFilters[kPlugin]};
  filter.insert(filter.end(), settings, settings + setting_count);
  auto* const out = static_cast<std::byte*>(H5allocate_memory(chunk_room, /*clear=*/false));
  if (out == nullptr) return 0;
  const absl::StatusOr<int64_t> made =
      decode::Decompressor().Run(*CodecOf(filter, 1), {static_cast<std::byte*>(*buffer), bytes},
                                 {0, static_cast<int64_t>(chunk_room)}, {out, chunk_room});
  H5free_memory(std::exchange(*buffer, out));
  *capacity = chunk_room;
  return made.value_or(0);
}

hsize_t ProductOf(std::span<const hsize_t> lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), hsize_t{1}, std::multiplies<>());
}

// An element may take twice as much in the file as in memory, and other filters add a little.
void MakeRoomForChunks(hid_t properties, hid_t type, size_t rank) {
  if (H5Pget_layout(properties) != H5D_CHUNKED) return;
  std::vector<hsize_t> chunk(rank);
  Checked(H5Pget_chunk(properties, static_cast<int>(rank), chunk.data()));
  chunk_room = 2 * ProductOf(chunk) * H5Tget_size(type) + 4096;
}

struct FieldType {
  Id memory;  // Has only the field, and no gaps.
  Id plain;   // Of its numbers or texts, in memory.
};

// Returns the field that has `earlier` others before it, and else counts the type's own off.
std::optional<FieldType> FindField(hid_t type, int64_t& earlier) {
  if (!HasMembers(type)) {
    if (earlier-- > 0) return std::nullopt;
    return FieldType{MemoryTypeOf(type), MemoryTypeOf(type)};
  }
  if (H5Tget_class(type) == H5T_ARRAY) {
    std::optional<FieldType> inner = FindField(Id(H5Tget_super(type)), earlier);
    if (!inner) return std::nullopt;
    const std::vector<hsize_t> shape = ShapeOfArray(type);
    return FieldType{Id(H5Tarray_create2(inner->memory, shape.size(), shape.data())),
                     std::move(inner->plain)};
  }
  for (int i = 0; i < Checked(H5Tget_nmembers(type)); ++i) {
    std::optional<FieldType> inner = FindField(Id(H5Tget_member_type(type, i)), earlier);
    if (!inner) continue;
    Id memory(H5Tcreate(H5T_COMPOUND, H5Tget_size(inner->memory)));
    Checked(H5Tinsert(memory, NameOfMember(type, i).c_str(), 0, inner->memory));
    return FieldType{std::move(memory), std::move(inner->plain)};
  }
  return std::nullopt;
}

// Returns `count` elements that are all the dataset's fill value, if it has its own, or else zeros.
std::string FillsOf(hid_t properties, hid_t memory, hsize_t count) {
  const size_t width = H5Tget_size(memory);
  std::string elements(count * width, '\0');
  H5D_fill_value_t kind{};
  Checked(H5Pfill_value_defined(properties, &kind));
  if (kind != H5D_FILL_VALUE_USER_DEFINED) return elements;
  Checked(H5Pget_fill_value(properties, memory, elements.data()));
  for (size_t at = width; at < elements.size(); at += width) elements.copy(&elements[at], width);
  return elements;
}

// Returns texts of the type `plain` as the codec kVariableText has them, and frees those that the
// library has allocated.
std::string FrameTexts(std::string_view elements, hid_t plain) {
  const size_t width = H5Tget_size(plain);
  const bool is_variable = Checked(H5Tis_variable_str(plain)) > 0;
  std::string framed;
  const auto append_number = [&framed](uint32_t number) {
    framed += AsText<uint32_t>({&number, 1});
  };
  append_number(elements.size() / width);
  std::set<char*> allocated;
  for (; !elements.empty(); elements.remove_prefix(width)) {
    std::string_view text = elements.substr(0, width);
    if (is_variable) {
      char* const start = *allocated.insert(ValuesIn<char*>(text).front()).first;
      text = start != nullptr ? start : "";
    }
    text = text.substr(0, text.find_last_not_of('\0') + 1);
    append_number(text.size());
    framed += text;
  }
  for (char* text : allocated) H5free_memory(text);
  return framed;
}

}  // namespace

void RegisterPluginFilters() {
  constexpr std::array<H5Z_func_t, kPluginFilters.size()> kFunctions = {
      UndoFilter<0>, UndoFilter<1>, UndoFilter<2>, UndoFilter<3>, UndoFilter<4>};
  for (size_t i = 0; i < kFunctions.size(); ++i) {
    const H5Z_class2_t filter{.version = H5Z_CLASS_T_VERS,
                              .id = static_cast<H5Z_filter_t>(kPluginFilters[i]),
                              .decoder_present = 1,
                              .name = "tensorslice",
                              .filter = kFunctions[i]};
    Checked(H5Zregister(&filter));
  }
}

std::string ConvertBox(hid_t file, std::span<const int64_t> question) {
  const Id dataset = OpenAt(file, question[0]);
  const Id type(H5Dget_type(dataset));
  const Id properties(H5Dget_create_plist(dataset));
  const Id in_file(H5Dget_space(dataset));
  std::vector<hsize_t> counts = ShapeOf(in_file);
  const size_t rank = counts.size();
  int64_t earlier = question[1];
  const std::optional<FieldType> field = FindField(type, earlier);
  if (!field || question.size() != 2 + 2 * rank)
    throw Failure(ErrorReason::kDamagedFile, "it is no longer as it was described");
  const std::vector<hsize_t> corner(question.begin() + 2,
                                    question.end() - static_cast<ptrdiff_t>(rank));
  const std::vector<hsize_t> box(question.end() - static_cast<ptrdiff_t>(rank), question.end());
  for (size_t axis = 0; axis < rank; ++axis)
    counts[axis] = std::min(box[axis], counts[axis] - std::min(counts[axis], corner[axis]));

  std::string elements = FillsOf(properties, field->memory, ProductOf(box));
  const Id in_memory(H5Screate_simple(static_cast<int>(rank), box.data(), nullptr));
  if (ProductOf(counts) > 0) {
    if (rank > 0) {
      Checked(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, corner.data(), nullptr, counts.data(),
                                  nullptr));
      Checked(H5Sselect_hyperslab(in_memory, H5S_SELECT_SET, std::vector<hsize_t>(rank).data(),
                                  nullptr, counts.data(), nullptr));
    }
    MakeRoomForChunks(properties, type, rank);
    Checked(H5Dread(dataset, field->memory, in_memory, in_file, H5P_DEFAULT, elements.data()));
  }
  return PlainTypeOf(field->plain).served.type == DataType::kUnicode
             ? FrameTexts(elements, field->plain)
             : elements;
}

}  // namespace tensorslice::hdf5
