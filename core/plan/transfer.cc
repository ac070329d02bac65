#include "tensorslice/transfer.h"

#include <algorithm>
#include <cstring>

#include "tensorslice/cast.h"
#include "tensorslice/internal/boxes.h"
#include "tensorslice/internal/checked.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/tensor.h"

namespace tensorslice {
namespace {

// Writes `elements`, which are the transfer's from number `first` on, to their places in `out`.
void Scatter(const Transfer& transfer, int64_t first, std::span<const std::byte> elements,
             std::span<std::byte> out) {
  const int width = transfer.OutElementBytes();
  const size_t outer_axes = transfer.out_strides.size() - transfer.DenseAxisCount();
  int64_t run = 1;
  for (size_t i = outer_axes; i < transfer.copy.axes.size(); ++i)
    run *= transfer.copy.axes[i].count;
  while (!elements.empty()) {
    int64_t offset = first % run * width;
    int64_t row = first / run;
    for (size_t i = outer_axes; i-- > 0; row /= transfer.copy.axes[i].count)
      offset += row % transfer.copy.axes[i].count * transfer.out_strides[i];
    const int64_t count = std::min<int64_t>(run - first % run, std::ssize(elements) / width);
    std::memcpy(&out[offset], elements.data(), count * width);
    elements = elements.subspan(count * width);
    first += count;
  }
}

}  // namespace

Transfer Transfer::Of(const StridedCopy& copy, std::span<const DataType> types,
                      std::span<const Decoding* const> decodings) {
  Transfer transfer{copy, PerAxis<int64_t>(copy.axes.size()), types, decodings};
  int64_t stride = transfer.OutElementBytes();
  const std::span<const CopyAxis> axes = copy.axes;
  const std::span<int64_t> out_strides = transfer.out_strides;
  for (size_t i = axes.size(); i-- > 0; stride *= axes[i].count) out_strides[i] = stride;
  return transfer;
}

Element Transfer::Convert(std::span<const std::byte> stored) const {
  Element value{};
  std::ranges::copy(stored, value.begin());
  for (int at = 0; at < copy.element_bytes; at += copy.swap_bytes)
    std::ranges::reverse(std::span(value).subspan(at, copy.swap_bytes));
  for (size_t i = 1; i < types.size(); ++i) {
    const Element before = value;
    const auto bytes = std::span(before).first(ByteWidth(types[i - 1]));
    const Decoding* decoding = DecodingAt(i - 1);
    decoding != nullptr ? Decode(*decoding, bytes, value.data())
                        : Cast(types[i - 1], types[i], bytes, value.data());
  }
  return value;
}

Transfer Transfer::FilledWith(const Element& element) const {
  Transfer fill{.copy = {OutElementBytes()}, .constant = element.data()};
  for (size_t i = 0; i < out_strides.size(); ++i)
    fill.AppendAxis({copy.axes[i].count}, out_strides[i]);
  return fill;
}

void Transfer::AppendAxis(const CopyAxis& axis, int64_t out_stride) {
  if (axis.count > 1 && !out_strides.empty() && out_strides.back() != axis.count * out_stride) {
    copy.axes.push_back(axis);
  } else {
    copy.AppendAxis(axis);
  }
  out_strides.resize(copy.axes.size());
  if (axis.count > 1) out_strides.back() = out_stride;
}

int64_t Transfer::OutBytes() const {
  int64_t bytes = OutElementBytes();
  for (size_t i = 0; i < out_strides.size(); ++i)
    bytes += (copy.axes[i].count - 1) * out_strides[i];
  return bytes;
}

size_t Transfer::DenseAxisCount() const {
  const std::span<const CopyAxis> axes = copy.axes;
  const std::span<const int64_t> strides = out_strides;
  size_t axis = strides.size();
  for (int64_t stride = OutElementBytes(); axis > 0 && strides[axis - 1] == stride;)
    stride *= axes[--axis].count;
  return strides.size() - axis;
}

absl::Status TransferByCasts(const Transfer& transfer, std::span<std::byte> out,
                             BoxCopier cast_box) {
  if (transfer.DenseAxisCount() == transfer.out_strides.size()) return cast_box(transfer.copy, out);
  const int width = transfer.OutElementBytes();
  const int64_t total = transfer.copy.ElementCount();
  const int64_t most = std::min(total, kMaxTransferScratchBytes / width);
  TS_ASSIGN_OR_RETURN(Buffer scratch, Buffer::Allocate(most * width));
  for (int64_t first = 0; first < total; first += most) {
    const ElementRange range{first, std::min(first + most, total)};
    const std::span<std::byte> elements = scratch.bytes().first(range.size() * width);
    TS_RETURN_IF_ERROR(CopyBoxes(transfer.copy, range, elements, cast_box));
    Scatter(transfer, first, elements, out);
  }
  return absl::OkStatus();
}

}  // namespace tensorslice
