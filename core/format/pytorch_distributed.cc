// What torch.distributed.checkpoint saves is a folder. Its .metadata is a pickle that gives each
// tensor's type, shape and boxes, and for each box the stretch of a .distcp file into which
// torch.save wrote it. Any other value is one such stretch.
#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "format/readers.h"
#include "format/zip.h"
#include "pytorch_tensor.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {
namespace {

using Value = Pickle::Value;
using Place = std::pair<std::string_view, std::vector<int64_t>>;  // A key, and the corner of a box.

class MetadataParser {
 public:
  MetadataParser(const HeaderSource& file, const Pickle& pickle)
      : file_(file), pickle_(pickle), builder_(file) {}

  absl::StatusOr<Contents> Parse() && {
    const auto& places = pickle_.NodeOf(Attribute(pickle_.root(), "storage_data")).pairs;
    TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfABox * std::ssize(places) / 2));
    for (size_t i = 0; i + 1 < places.size(); i += 2) {
      // A value that is no tensor has no corner.
      const auto corner = ParseTorchSize(pickle_, Attribute(places[i], "offset"));
      Place place{pickle_.TextOf(Attribute(places[i], "fqn")), {}};
      if (corner.ok()) place.second.assign(corner->begin(), corner->end());
      places_[place] = places[i + 1];
    }
    const auto& items = pickle_.NodeOf(Attribute(pickle_.root(), "state_dict_metadata")).pairs;
    for (size_t i = 0; i + 1 < items.size(); i += 2)
      TS_RETURN_IF_ERROR(Add(pickle_.TextOf(items[i]), items[i + 1]));
    TS_RETURN_IF_ERROR(builder_.AddPart("metadata", ZipMember{0, file_.size(), file_.size()}));
    return std::move(builder_).Finish();
  }

 private:
  static constexpr int64_t kBytesOfABox = 512;

  static absl::Status Malformed() {
    return Error(ErrorReason::kDamagedFile, "the description of its boxes is malformed");
  }

  // Returns an opaque value if the object has no such attribute.
  Value Attribute(Value object, std::string_view name) const {
    constexpr size_t kMaxAttributes = 16;
    const auto& pairs = pickle_.NodeOf(pickle_.NodeOf(object).state).pairs;
    for (size_t i = 0; i + 1 < std::min(pairs.size(), 2 * kMaxAttributes); i += 2) {
      if (pickle_.TextOf(pairs[i]) == name) return pairs[i + 1];
    }
    return {};
  }

  absl::Status Add(std::string_view key, Value item) {
    const bool is_value =
        pickle_.TextOf(pickle_.NodeOf(item).callable).ends_with(".BytesStorageMetadata");
    const auto& boxes = pickle_.NodeOf(Attribute(item, "chunks")).items;
    TS_RETURN_IF_ERROR(file_.Reserve(kBytesOfABox * (1 + std::ssize(boxes))));
    return is_value ? builder_.AddPart(std::string("value/").append(key), ParseValue(key))
                    : builder_.AddTensor(key, ParseTensor(key, item, boxes));
  }

  absl::StatusOr<VirtualLayout::Mapping> PlaceOf(std::string_view key,
                                                 std::span<const int64_t> corner) const {
    const auto place = places_.find({key, {corner.begin(), corner.end()}});
    if (place == places_.end()) return Malformed();
    if (const auto& names = pickle_.NodeOf(Attribute(place->second, "transform_descriptors")).items;
        !names.empty()) {
      return Error(ErrorReason::kUnsupportedType, "it was saved through the extension %s",
                   Quote(pickle_.TextOf(names.front())));
    }
    const std::string_view path = pickle_.TextOf(Attribute(place->second, "relative_path"));
    const Value offset = Attribute(place->second, "offset");
    const Value length = Attribute(place->second, "length");
    if (path.empty() || !offset.is_count() || !length.is_count()) return Malformed();
    return VirtualLayout::Mapping{.source = {std::string(path), std::string(key)},
                                  .stretch = {offset.number, length.number}};
  }

  absl::StatusOr<StoredTensor> ParseValue(std::string_view key) const {
    TS_ASSIGN_OR_RETURN(const VirtualLayout::Mapping mapping, PlaceOf(key, {}));
    TS_ASSIGN_OR_RETURN(const TensorSpec spec,
                        TensorSpec::Make(DataType::kUint8, {mapping.stretch.bytes}));
    return MakeVirtual(spec, {.mappings = {mapping}, .sources = VirtualLayout::Sources::kBytes});
  }

  // The properties are a tuple that starts with the type or, before PyTorch 2.3, attributes.
  absl::StatusOr<DataType> TypeOf(Value tensor) const {
    const Value properties = Attribute(tensor, "properties");
    const auto& state = pickle_.NodeOf(pickle_.NodeOf(properties).state).items;
    return ParseTorchType(pickle_, state.empty() ? Attribute(properties, "dtype") : state.front());
  }

  absl::StatusOr<StoredTensor> ParseTensor(std::string_view key, Value tensor,
                                           std::span<const Value> boxes) const {
    TS_ASSIGN_OR_RETURN(const DataType type, TypeOf(tensor));
    TS_ASSIGN_OR_RETURN(const Shape shape, ParseTorchSize(pickle_, Attribute(tensor, "size")));
    TS_ASSIGN_OR_RETURN(const TensorSpec spec, TensorSpec::Make(type, shape));
    if (spec.element_count() == 0) return StoredTensor{{spec}};
    VirtualLayout layout{.sources = VirtualLayout::Sources::kSavedTensors};
    for (const Value box : boxes) {
      TS_ASSIGN_OR_RETURN(const Shape corner, ParseTorchSize(pickle_, Attribute(box, "offsets")));
      TS_ASSIGN_OR_RETURN(const Shape sides, ParseTorchSize(pickle_, Attribute(box, "sizes")));
      if (corner.size() != shape.size() || sides.size() != shape.size()) return Malformed();
      if (std::ranges::count(sides, 0) > 0) continue;  // There were more ranks than rows.
      TS_ASSIGN_OR_RETURN(VirtualLayout::Mapping mapping, PlaceOf(key, corner));
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (sides[axis] > shape[axis] - corner[axis]) return Malformed();
        mapping.to.push_back({.start = corner[axis], .block = sides[axis]});
      }
      layout.mappings.push_back(std::move(mapping));
    }
    return MakeVirtual(spec, std::move(layout));
  }

  static StoredTensor MakeVirtual(const TensorSpec& spec, VirtualLayout layout) {
    return {.layout = {spec},
            .virtual_layout = std::make_shared<const VirtualLayout>(std::move(layout))};
  }

  const HeaderSource& file_;
  const Pickle& pickle_;
  Contents::Builder builder_;
  std::map<Place, Value> places_;
};

}  // namespace

absl::StatusOr<Contents> ReadDistributedCheckpoint(const HeaderSource& file) {
  constexpr int64_t kSignatureBytes = 64;
  TS_ASSIGN_OR_RETURN(const std::string start,
                      file.Read(0, std::min(file.size(), kSignatureBytes)));
  if (!start.starts_with('\x80') || start.find("torch.distributed.") == std::string::npos)
    return Error(ErrorReason::kUnsupportedFormat, "it describes no distributed checkpoint");
  FieldReader fields(file, 0);
  TS_ASSIGN_OR_RETURN(const Pickle pickle, Pickle::Read(file, fields));
  return MetadataParser(file, pickle).Parse();
}

absl::StatusOr<StoredTensor> ReadSavedTensor(const HeaderSource& file, Stretch stretch) {
  TS_RETURN_IF_ERROR(file.Require(stretch.offset, stretch.bytes));
  const absl::StatusOr<Contents> saved =
      ReadPytorch(OpenMember(file, {stretch.offset, stretch.bytes, stretch.bytes}));
  if (!saved.ok() && !absl::IsNotFound(saved.status())) return saved.status();
  if (const Contents::Entry* entry = saved.ok() ? saved->Find("") : nullptr) {
    TS_ASSIGN_OR_RETURN(StoredTensor tensor, saved->TensorOf(*entry));
    tensor.byte_offset += stretch.offset;
    if (tensor.packing == nullptr || !tensor.packing->member) return tensor;
  }
  return Error(ErrorReason::kDamagedFile, "torch.save has written no plain tensor at byte %d",
               stretch.offset);
}

}  // namespace tensorslice::format
