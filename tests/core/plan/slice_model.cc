#include "slice_model.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace tensorslice::test {
namespace {

using Positions = std::vector<int64_t>;

Shape RandomShape(Random& random, int64_t max_elements) {
  Shape shape(random.OneIn(10) ? random.Between(0, kMaxRank) : random.Between(1, 4));
  for (int64_t& length : shape) {
    const int64_t longest = shape.size() > 4 ? 3 : random.OneOf({4, 4, 20, 90, 700, 5000});
    length = random.OneIn(200) ? 0 : random.Between(1, std::min(longest, max_elements));
    max_elements /= std::max<int64_t>(length, 1);
  }
  for (int64_t i = 1; i < std::ssize(shape); ++i) std::swap(shape[i], shape[random.Between(0, i)]);
  return shape;
}

Slice RandomSliceTerm(Random& random, int64_t length) {
  constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  if (random.OneIn(100)) {
    return {random.OneOf({kMin, kMax, int64_t{0}}), {}, random.OneOf({kMin, kMax})};
  }
  Slice slice{.step = random.OneOf({1, 1, 1, 1, 1, -1, -1, -1, 2, 2, -2, 3, -3, 4, 5, -7, 19})};
  if (random.OneIn(2)) slice.start = random.Between(0, length / 3);
  if (random.OneIn(2)) slice.stop = random.Between(length - length / 3, length + 2);
  if (slice.step < 0) std::swap(slice.start, slice.stop);
  if (slice.start && random.OneIn(8)) *slice.start -= length + 1;
  return slice;
}

Positions PositionsOf(const Slice& slice, int64_t length) {
  const auto wrap = [&](int64_t bound) { return bound < 0 ? bound + length : bound; };
  const bool forward = slice.step > 0;
  Positions between;
  for (int64_t i = 0; i < length; ++i) {
    const int64_t at = forward ? i : length - 1 - i;
    if (slice.start && (forward ? at < wrap(*slice.start) : at > wrap(*slice.start))) continue;
    if (slice.stop && (forward ? at >= wrap(*slice.stop) : at <= wrap(*slice.stop))) break;
    between.push_back(at);
  }
  Positions kept;
  for (int64_t i = 0; i < std::ssize(between); ++i) {
    if (i % slice.step == 0) kept.push_back(between[i]);
  }
  return kept;
}

int64_t ElementsBetweenNeighbours(const Layout& layout, int axis) {
  int64_t elements = 1;
  for (int other = 0; other < layout.spec.rank(); ++other) {
    const bool finer = layout.axis_order == AxisOrder::kRowMajor ? other > axis : other < axis;
    if (finer) elements *= layout.spec.shape()[other];
  }
  return elements;
}

// What each position of each axis of the result adds to the number of the element read.
struct Contributions {
  int64_t fixed = 0;
  std::vector<Positions> axes;
};

Contributions ContributionsOf(const SliceCase& slice) {
  const Shape& shape = slice.layout.spec.shape();
  Contributions result;
  int axis = 0;
  const auto consume = [&](Positions positions) {
    const int64_t spacing = ElementsBetweenNeighbours(slice.layout, axis);
    for (int64_t& at : positions) at = (at < 0 ? at + shape[axis] : at) * spacing;
    ++axis;
    return positions;
  };
  const auto keep_axes_until = [&](int64_t end) {
    while (axis < end) result.axes.push_back(consume(PositionsOf({}, shape[axis])));
  };

  Positions advanced_terms;
  int64_t list_axis = 0;
  for (auto term = slice.index.begin(); term != slice.index.end(); ++term) {
    if (const auto* position = std::get_if<int64_t>(&*term)) {
      result.fixed += consume({*position})[0];
      advanced_terms.push_back(term - slice.index.begin());
    } else if (const auto* list = std::get_if<IndexList>(&*term)) {
      list_axis = std::ssize(result.axes);
      result.axes.push_back(consume(*list));
      advanced_terms.push_back(term - slice.index.begin());
    } else if (const auto* part = std::get_if<Slice>(&*term)) {
      result.axes.push_back(consume(PositionsOf(*part, shape[axis])));
    } else if (std::holds_alternative<NewAxis>(*term)) {
      result.axes.push_back({0});
    } else {
      keep_axes_until(std::ssize(shape) - std::count_if(term + 1, slice.index.end(), [](auto& t) {
                        return !std::holds_alternative<NewAxis>(t);
                      }));
    }
  }
  keep_axes_until(std::ssize(shape));
  if (list_axis > 0 && advanced_terms.back() - advanced_terms[0] >= std::ssize(advanced_terms)) {
    const auto list = result.axes.begin() + list_axis;
    std::rotate(result.axes.begin(), list, list + 1);
  }
  return result;
}

std::string TermText(const IndexTerm& term) {
  if (const auto* position = std::get_if<int64_t>(&term)) return std::to_string(*position);
  if (const auto* list = std::get_if<IndexList>(&term))
    return "[" + absl::StrJoin(*list, ",") + "]";
  if (const auto* slice = std::get_if<Slice>(&term)) {
    const auto bound = [](std::optional<int64_t> b) { return b ? std::to_string(*b) : ""; };
    return absl::StrFormat("%s:%s:%d", bound(slice->start), bound(slice->stop), slice->step);
  }
  return std::holds_alternative<NewAxis>(term) ? "None" : "...";
}

}  // namespace

ElementRange Random::RangeWithin(int64_t count) {
  const int64_t begin = Between(0, count);
  const int64_t end = Between(0, count);
  return {std::min(begin, end), std::max(begin, end)};
}

Bytes Random::Noise(int64_t count) {
  std::vector<uint64_t> words(count / sizeof(uint64_t) + 1);
  for (uint64_t& word : words) word = Bits();
  const auto* first = reinterpret_cast<const std::byte*>(words.data());
  return {first, first + count};
}

std::string SliceCase::ToString() const {
  std::string text = layout.spec.ToString();
  if (layout.axis_order == AxisOrder::kColumnMajor) text += " column-major";
  if (layout.byte_order == std::endian::big) text += " big-endian";
  text += " [";
  for (const IndexTerm& term : index) text += TermText(term) + ", ";
  return text + "]";
}

SliceCase RandomSlice(Random& random, int64_t max_bytes) {
  using enum DataType;
  const DataType type =
      random.OneOf({kUint8, kUint8, kInt16, kFloat16, kFloat32, kInt64, kComplex64, kComplex128});
  const Shape shape = RandomShape(random, max_bytes / ByteWidth(type));
  SliceCase slice{{Must(TensorSpec::Make(type, shape)),
                   random.OneIn(4) ? AxisOrder::kColumnMajor : AxisOrder::kRowMajor,
                   random.OneIn(6) ? std::endian::big : std::endian::little}};
  bool has_list = false;
  bool has_ellipsis = false;
  int64_t result_rank = std::ssize(shape);
  for (int64_t axis = 0; axis < std::ssize(shape);) {
    const int64_t length = shape[axis];
    if (result_rank < kMaxRank && random.OneIn(20)) {
      slice.index.emplace_back(NewAxis{});
      ++result_rank;
    } else if (!has_ellipsis && random.OneIn(12)) {
      slice.index.emplace_back(Ellipsis{});
      has_ellipsis = true;
      axis = random.Between(axis, std::ssize(shape));
    } else {
      if (length > 0 && random.OneIn(10)) {
        slice.index.emplace_back(random.Between(-length, length - 1));
      } else if (length > 0 && !has_list && random.OneIn(7)) {
        IndexList list(random.Between(1, length + 2));
        for (int64_t& position : list) position = random.Between(-length, length - 1);
        slice.index.emplace_back(list);
        has_list = true;
      } else {
        slice.index.emplace_back(random.OneIn(5) ? Slice{} : RandomSliceTerm(random, length));
      }
      ++axis;
    }
  }
  return slice;
}

ModelResult ModelSlice(const SliceCase& slice, const Bytes& source) {
  const auto [fixed, axes] = ContributionsOf(slice);
  ModelResult result;
  Positions elements = {fixed};
  for (const Positions& axis : axes) {
    result.shape.push_back(std::ssize(axis));
    Positions longer;
    for (const int64_t element : elements) {
      for (const int64_t addend : axis) longer.push_back(element + addend);
    }
    elements = std::move(longer);
  }

  const TypeTraits& type = TraitsOf(slice.layout.spec.type());
  result.bytes.resize(elements.size() * type.bytes);
  for (size_t i = 0; i < elements.size(); ++i) {
    std::memcpy(&result.bytes[i * type.bytes], &source[elements[i] * type.bytes], type.bytes);
  }
  if (slice.layout.byte_order == std::endian::big) {
    const int number_bytes = type.kind == TypeKind::kComplex ? type.bytes / 2 : type.bytes;
    for (auto at = result.bytes.begin(); at != result.bytes.end(); at += number_bytes) {
      std::reverse(at, at + number_bytes);
    }
  }
  return result;
}

}  // namespace tensorslice::test
