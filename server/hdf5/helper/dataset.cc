#include "dataset.h"

#include <algorithm>

#include "filters.h"
#include "mappings.h"

namespace tensorslice::hdf5 {
namespace {

void ReadFilters(hid_t properties, Storage& storage) {
  storage.filters.resize(Checked(H5Pget_nfilters(properties)));
  for (unsigned i = 0; auto& filter : storage.filters) {
    size_t count = filter.size() - 1;
    filter[0] =
        Checked(H5Pget_filter2(properties, i++, nullptr, &count, &filter[1], 0, nullptr, nullptr));
  }
}

void ReadFill(hid_t properties, hid_t type, Storage& storage) {
  H5D_fill_value_t kind{};
  Checked(H5Pfill_value_defined(properties, &kind));
  storage.has_own_fill = kind == H5D_FILL_VALUE_USER_DEFINED;
  storage.bytes.resize(H5Tget_size(type));
  if (storage.has_own_fill) Checked(H5Pget_fill_value(properties, type, storage.bytes.data()));
}

void ReadStorage(hid_t dataset, hid_t properties, hid_t type, hsize_t elements, Object& object) {
  constexpr hsize_t kMaxCompactBytes = 64 << 10;
  Storage& storage = object.storage;
  const H5D_layout_t layout = H5Pget_layout(properties);
  if (layout == H5D_VIRTUAL) {
    if (!storage.type.is_plain() || storage.type.plain.is_converted)
      throw Failure::NotServed(
          "a virtual dataset of structures, or of text or numbers that need converting");
    storage.kind = Storage::Kind::kVirtual;
    storage.mappings = ReadMappings(properties);
    return ReadFill(properties, type, storage);
  }
  if (layout == H5D_CHUNKED) {
    std::array<hsize_t, H5S_MAX_RANK> chunk{};
    const int rank = Checked(H5Pget_chunk(properties, chunk.size(), chunk.data()));
    storage.chunk_shape.assign(chunk.begin(), chunk.begin() + std::min(rank, H5S_MAX_RANK));
    storage.written_shape = object.shape;
    ReadFilters(properties, storage);
  }
  if (storage.type.plain.is_converted ||
      std::ranges::any_of(storage.filters,
                          [](const auto& filter) { return IsLeftToLibrary(filter[0]); })) {
    storage.kind = Storage::Kind::kConverted;
    return;
  }
  if (layout == H5D_CHUNKED) {
    storage.kind = Storage::Kind::kChunked;
    return ReadFill(properties, type, storage);
  }
  const hsize_t bytes = H5Dget_storage_size(dataset);
  if (bytes == 0 || elements == 0) return ReadFill(properties, type, storage);
  if (bytes / H5Tget_size(type) < elements || (layout == H5D_COMPACT && bytes > kMaxCompactBytes))
    throw Failure(ErrorReason::kDamagedFile, "its storage does not fit its shape");
  if (layout != H5D_COMPACT) {
    storage.kind = Storage::Kind::kContiguous;
    storage.offset = Checked(H5Dget_offset(dataset));
    return;
  }
  storage.kind = Storage::Kind::kCompact;
  storage.bytes.resize(elements * H5Tget_size(type));
  Checked(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, storage.bytes.data()));
}

}  // namespace

void ReadExtent(hid_t space, Object& object) {
  std::vector<hsize_t> largest(Checked(H5Sget_simple_extent_ndims(space)));
  Checked(H5Sget_simple_extent_dims(space, nullptr, largest.data()));
  object.shape = ShapeOf(space);
  for (const hsize_t length : largest) object.is_unlimited.push_back(length == H5S_UNLIMITED);
}

// What bears on other datasets' dimensions is read before anything is refused.
void ReadDataset(hid_t dataset, Object& object) {
  const Id space(H5Dget_space(dataset));
  if (H5Sget_simple_extent_type(space) == H5S_NULL) throw Failure::NotServed("without a shape");
  ReadExtent(space, object);
  object.attributes = ReadAttributes(dataset);
  object.scales = ReadScales(dataset, object.shape.size());
  const Id type(H5Dget_type(dataset));
  object.has_references = H5Tget_class(type) == H5T_REFERENCE;
  object.type_unknown_to_netcdf = EncodeIfUnknownToNetcdf(type);

  const Id properties(H5Dget_create_plist(dataset));
  if (Checked(H5Pget_external_count(properties)) > 0)
    throw Failure::NotServed("stored in other files");
  object.storage.type = TypeOf(type);
  if (const std::string& refusal = object.storage.type.refusal; !refusal.empty())
    throw Failure(ErrorReason::kUnsupportedFormat, refusal);
  ReadStorage(dataset, properties, type, Checked(H5Sget_simple_extent_npoints(space)), object);
  ApplyMatlabMarks(dataset, object);
}

}  // namespace tensorslice::hdf5
