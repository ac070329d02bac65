// NumPy's advanced indexing, and windows. An index is first resolved with a whole slice in the
// place of each array, which settles the basic terms. The axes of those slices are then traded for
// the arrays' own.
#include <algorithm>
#include <utility>

#include "basic_terms.h"
#include "out_of_range.h"
#include "remap.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice {
namespace {

using enum ErrorReason;

// An array term, or one axis of a mask.
struct Picker {
  int old_axis;  // kNoAxis for a mask of rank 0.
  Shape shape;
  std::span<const int64_t> positions;
};

// Pickers whose arrays are broadcast together.
struct Bundle {
  size_t place;  // The bundle's axes come before this axis of the resolved index.
  std::vector<Picker> pickers;
};

absl::Status CheckEntryCount(const Shape& shape, size_t entries) {
  TS_ASSIGN_OR_RETURN(const TensorSpec spec, TensorSpec::Make(DataType::kBool, shape));
  if (std::cmp_equal(spec.element_count(), entries)) return absl::OkStatus();
  return Error(kSizeMismatch, "an index array of shape %s has %d entries", FormatShape(shape),
               entries);
}

absl::StatusOr<Shape> Broadcast(std::span<const Picker> pickers) {
  Shape common;
  for (const Picker& picker : pickers) {
    if (picker.shape.size() > common.size())
      common.insert(common.begin(), picker.shape.size() - common.size(), 1);
    for (size_t i = 1; i <= picker.shape.size(); ++i) {
      int64_t& length = common[common.size() - i];
      const int64_t own = picker.shape[picker.shape.size() - i];
      if (length != 1 && own != 1 && length != own) {
        return Error(kInvalidIndex, "index arrays of shapes %s and %s cannot be broadcast together",
                     FormatShape(common), FormatShape(picker.shape));
      }
      if (own != 1) length = own;
    }
  }
  return common;
}

class Indexer {
 public:
  Indexer(View& view, const IndexStep& step, ReserveBytes reserve)
      : view_(view),
        old_shape_(view.result.shape()),
        step_(step),
        reserve_(reserve),
        maps_(old_shape_.size()) {}

  absl::Status Apply() {
    PerAxis<AxisCut> axes;
    TS_RETURN_IF_ERROR(ForEachAxisCut(step_.terms, old_shape_, [&](const AxisCut& cut) {
      if (cut.old_axis != kNoAxis) maps_[cut.old_axis].start = cut.start;
      if (cut.keeps_axis) axes.push_back(cut);
    }));
    if (step_.terms.size() > kMaxTerms)
      return Error(kLimitExceeded, "an index may have at most %d terms", kMaxTerms);
    TS_RETURN_IF_ERROR(CollectBundles());
    auto bundle = bundles_.begin();
    for (size_t place = 0; place <= axes.size(); ++place) {
      for (; bundle != bundles_.end() && bundle->place == place; ++bundle)
        TS_RETURN_IF_ERROR(AddAxesOf(*bundle));
      if (place == axes.size()) break;
      const AxisCut& axis = axes[place];
      if (axis.old_axis != kNoAxis) {
        if (std::ranges::count(picked_axes_, axis.old_axis) > 0) continue;
        maps_[axis.old_axis].axis = static_cast<int>(shape_.size());
        maps_[axis.old_axis].step = axis.step;
      }
      shape_.push_back(axis.count);
    }
    for (AxisMap& map : maps_) {
      if (map.positions != nullptr) map.strides.resize(shape_.size());
    }
    return Remap(view_, shape_, maps_, reserve_);
  }

 private:
  // As in NumPy, an integer counts as an array when it comes to where the arrays' axes go.
  absl::Status CollectBundles() {
    int spare_axes = static_cast<int>(old_shape_.size());
    for (const ViewTerm& term : step_.terms) spare_axes -= AxesNamedBy(term);
    int old_axis = 0;
    size_t place = 0;
    std::vector<size_t> run_places;  // Each run of adjacent arrays and integers starts at one.
    bool is_in_run = false;
    for (const ViewTerm& term : step_.terms) {
      const bool is_integer = std::holds_alternative<int64_t>(term);
      const bool is_array =
          std::holds_alternative<IndexArray>(term) || std::holds_alternative<IndexMask>(term);
      if (!std::exchange(is_in_run, is_integer || is_array) && is_in_run)
        run_places.push_back(place);
      if (is_array) {
        if (bundles_.empty() || step_.mode == IndexMode::kOuter) bundles_.push_back({place});
        TS_RETURN_IF_ERROR(AddPickers(term, old_axis));
      }
      const int axes = std::holds_alternative<Ellipsis>(term) ? spare_axes : AxesNamedBy(term);
      old_axis += axes;
      place += std::holds_alternative<NewAxis>(term) ? 1 : is_integer ? 0 : axes;
    }
    if (bundles_.empty() || step_.mode == IndexMode::kOuter) return absl::OkStatus();
    if (step_.mode == IndexMode::kVectorized || run_places.size() > 1) bundles_.front().place = 0;
    return absl::OkStatus();
  }

  absl::Status AddPickers(const ViewTerm& term, int old_axis) {
    if (const auto* mask = std::get_if<IndexMask>(&term)) return AddMask(*mask, old_axis);
    const auto& [shape, positions] = std::get<IndexArray>(term);
    AddPicker({old_axis, shape, positions});
    return CheckEntryCount(shape, positions.size());
  }

  void AddPicker(Picker picker) {
    picked_axes_.push_back(picker.old_axis);
    bundles_.back().pickers.push_back(std::move(picker));
  }

  // A mask stands for an array along each of its axes.
  absl::Status AddMask(const IndexMask& mask, int old_axis) {
    TS_RETURN_IF_ERROR(CheckEntryCount(mask.shape, mask.flags.size()));
    const std::span<const int64_t> lengths(old_shape_.data() + old_axis, mask.shape.size());
    // NumPy lets an empty axis of a mask pass.
    if (!std::ranges::equal(mask.shape, lengths, [](int64_t own, int64_t length) {
          return own == length || own == 0;
        })) {
      return Error(kInvalidIndex, "a mask of shape %s stands on axes of lengths %s",
                   FormatShape(mask.shape), FormatShape(lengths));
    }
    const int64_t count = std::ssize(mask.flags) - std::ranges::count(mask.flags, 0);
    if (count > kMaxTableEntries) return MakeRoomForTable(view_, count, reserve_);
    TS_RETURN_IF_ERROR(reserve_(count * std::ssize(lengths) * sizeof(int64_t)));
    if (lengths.empty()) AddPicker({kNoAxis, {count}});
    int64_t inner = std::ssize(mask.flags);
    for (const int64_t length : mask.shape) {
      IndexList& positions = mask_positions_.emplace_back();
      positions.reserve(count);
      inner /= std::max<int64_t>(length, 1);
      for (int64_t i = 0; i < std::ssize(mask.flags); ++i) {
        if (mask.flags[i] != 0) positions.push_back(i / inner % length);
      }
      AddPicker({old_axis++, {count}, positions});
    }
    return absl::OkStatus();
  }

  absl::Status AddAxesOf(const Bundle& bundle) {
    TS_ASSIGN_OR_RETURN(const Shape common, Broadcast(bundle.pickers));
    shape_.insert(shape_.end(), common.begin(), common.end());
    if (std::ranges::count(common, 0) > 0) return absl::OkStatus();  // NumPy then checks no entry.
    for (const auto& [old_axis, shape, positions] : bundle.pickers) {
      if (old_axis == kNoAxis) continue;
      const int64_t length = old_shape_[old_axis];
      const auto stray =
          std::ranges::find_if(positions, [&](int64_t at) { return at < -length || at >= length; });
      if (stray != positions.end()) {
        const int64_t entry = stray - positions.begin();
        return OutOfRange({*stray, old_axis, entry},
                          "%s entry %d: index %d is out of range for axis %d of length %d",
                          shape.size() == 1 ? "list" : "array", entry, *stray, old_axis, length);
      }
      AxisMap& map = maps_[old_axis];
      map.positions = positions.data();
      map.strides.resize(shape_.size());
      int64_t stride = 1;
      for (size_t i = 1; i <= shape.size(); stride *= shape[shape.size() - i++])
        map.strides[shape_.size() - i] = shape[shape.size() - i] > 1 ? stride : 0;
    }
    return absl::OkStatus();
  }

  View& view_;
  const Shape old_shape_;
  const IndexStep& step_;
  ReserveBytes reserve_;
  std::vector<Bundle> bundles_;
  PerAxis<int> picked_axes_;
  std::vector<IndexList> mask_positions_;  // Moving a list leaves its entries where they are.
  Shape shape_;
  PerAxis<AxisMap> maps_;
};

}  // namespace

absl::Status ApplyIndex(View& view, const IndexStep& step, ReserveBytes reserve) {
  return Indexer(view, step, reserve).Apply();
}

absl::Status ApplyWindows(View& view, const WindowsStep& step, ReserveBytes reserve) {
  const Shape& old_shape = view.result.shape();
  const int64_t rank = std::ssize(step.shape);
  if (rank == 0 || rank > view.result.rank())
    return Error(kInvalidShape, "windows of rank %d do not suit a tensor of rank %d", rank,
                 view.result.rank());
  if (std::ssize(step.starts) % rank != 0)
    return Error(kSizeMismatch, "%d numbers are no whole count of starts of rank %d",
                 step.starts.size(), rank);
  Shape shape = {std::ssize(step.starts) / rank};
  PerAxis<AxisMap> maps(old_shape.size());
  for (int axis = 0; axis < view.result.rank(); ++axis) {
    const int64_t length = shape.emplace_back(axis < rank ? step.shape[axis] : old_shape[axis]);
    maps[axis].axis = axis + 1;
    if (length < 0) return Error(kInvalidShape, "a window cannot have the length %d", length);
    if (axis >= rank || step.starts.empty()) continue;
    for (int64_t i = axis; i < std::ssize(step.starts); i += rank) {
      if (step.starts[i] >= 0 && step.starts[i] <= old_shape[axis] - length) continue;
      return OutOfRange({step.starts[i], axis, i},
                        "window %d, of length %d from %d, does not lie within axis %d of length %d",
                        i / rank, length, step.starts[i], axis, old_shape[axis]);
    }
    maps[axis].positions = &step.starts[axis];
    maps[axis].strides.resize(old_shape.size() + 1);
    maps[axis].strides.front() = rank;
  }
  return Remap(view, std::move(shape), maps, reserve);
}

}  // namespace tensorslice
