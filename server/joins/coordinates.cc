#include "coordinates.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "format/attribute_set.h"
#include "reader/reader.h"
#include "tensorslice/cast.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/copy_backend.h"
#include "tensorslice/internal/text.h"
#include "time_units.h"

namespace tensorslice::server {
namespace {

std::string TextAt(const Tensor& texts, int64_t position) {
  const int64_t bytes = texts.spec().element_bytes();
  return format::Unpadded(texts.spec().type(), texts.bytes().subspan(position * bytes, bytes));
}

}  // namespace

absl::StatusOr<Coordinate> Coordinate::Read(std::string name, const FoundTensor& tensor,
                                            Caches& caches) {
  Coordinate read(std::move(name));
  TS_ASSIGN_OR_RETURN(read.decoding_, format::DecodingOf(tensor.array.tensor));
  TS_ASSIGN_OR_RETURN(read.meaning_, format::MeaningOf(tensor.array.tensor));
  TS_ASSIGN_OR_RETURN(const SourcePointer source,
                      Source::Open(tensor.array, absl::InfinitePast(), &caches));
  TS_ASSIGN_OR_RETURN(const Plan plan,
                      Plan::Make(Index(), {}, source->layout(), source->strides()));
  const TensorSpec& spec = plan.result();
  read.ticket_ = caches.admission->Issue(Admission::Holder::kCache);
  const auto reading = caches.admission->Issue(Admission::Holder::kCache);
  TS_RETURN_IF_ERROR(read.ticket_->Reserve({.memory_bytes = spec.byte_count()}));
  TS_RETURN_IF_ERROR(reading->Reserve(
      source->CostOf(plan, {caches.admission->limits().memory_bytes}, /*may_be_brief=*/false)
          .demand));
  TS_ASSIGN_OR_RETURN(read.stored_, Tensor::Allocate(spec));
  if (spec.byte_count() == 0) return read;
  const ReadPart all{source.get(), &plan, {0, spec.scalar_count()}, read.stored_->bytes()};
  const Workers alone;
  TS_RETURN_IF_ERROR(tensorslice::Read({&all, 1}, {CopyBackend(), *reading, alone, alone}).status);
  TS_RETURN_IF_ERROR(source->Confirm());
  return read;
}

absl::Status Coordinate::CheckEqual(const Coordinate& other) const {
  const TensorSpec& spec = stored_->spec();
  const TensorSpec& other_spec = other.stored_->spec();
  const bool are_numbers = IsReal(spec.type()) && IsReal(other_spec.type());
  const bool are_texts = IsText(spec.type()) && IsText(other_spec.type());
  if (spec.shape() != other_spec.shape() || !(are_numbers || are_texts || spec == other_spec)) {
    return Error(ErrorReason::kMembersDiffer, "their coordinate %s is %s and %s", Quote(name_),
                 spec.ToString(), other_spec.ToString());
  }
  if (are_numbers) return CompareNumbers(other);
  if (are_texts) return CompareTexts(other);
  if (std::ranges::equal(stored_->bytes(), other.stored_->bytes())) return absl::OkStatus();
  return Error(ErrorReason::kMembersDiffer, "their coordinate %s has other values", Quote(name_));
}

// Integers that a double cannot tell apart are compared as they are stored.
absl::Status Coordinate::CompareNumbers(const Coordinate& other) const {
  const auto recount = RecountInto(meaning_, other.meaning_);
  TS_RETURN_IF_ERROR(WithContext(recount.status(), "in their coordinate " + Quote(name_)));
  const TensorSpec& spec = stored_->spec();
  const bool are_alike = spec == other.stored_->spec() && decoding_ == other.decoding_ && !*recount;
  if (are_alike && std::ranges::equal(stored_->bytes(), other.stored_->bytes()))
    return absl::OkStatus();
  const auto bytes_at = [](const Coordinate& coordinate, int64_t i) {
    const size_t width = coordinate.stored_->spec().element_bytes();
    return coordinate.stored_->bytes().subspan(i * width, width);
  };
  const auto value_at = [&](const Coordinate& coordinate, int64_t i,
                            const std::optional<Recount>& restating) {
    const DataType type = coordinate.stored_->spec().type();
    const Decoding own = coordinate.decoding_.value_or(Decoding{type, type});
    Element decoded{};
    Decode(own, bytes_at(coordinate, i), decoded.data());
    double value = 0;
    Decode({.stored = own.result, .result = DataType::kFloat64, .recount = restating},
           std::span(decoded).first(ByteWidth(own.result)), reinterpret_cast<std::byte*>(&value));
    return value;
  };
  const bool are_integers =
      are_alike && !decoding_ && TraitsOf(spec.type()).kind != TypeKind::kFloat;
  for (int64_t i = 0; i < spec.element_count(); ++i) {
    const double first = value_at(*this, i, std::nullopt);
    const double second = value_at(other, i, *recount);
    const auto spell = [&](const Coordinate& coordinate, const double& value) {
      return are_integers
                 ? format::SpellNumber({spec.type()}, bytes_at(coordinate, i))
                 : format::SpellNumber({DataType::kFloat64}, std::as_bytes(std::span(&value, 1)));
    };
    if (are_integers ? !std::ranges::equal(bytes_at(*this, i), bytes_at(other, i))
                     : first != second && !(std::isnan(first) && std::isnan(second)))
      return DiffersAt(i, spell(*this, first), spell(other, second));
  }
  return absl::OkStatus();
}

absl::Status Coordinate::CompareTexts(const Coordinate& other) const {
  for (int64_t i = 0; i < stored_->spec().element_count(); ++i) {
    const std::string first = TextAt(*stored_, i);
    const std::string second = TextAt(*other.stored_, i);
    if (first != second) return DiffersAt(i, Quote(first), Quote(second));
  }
  return absl::OkStatus();
}

absl::Status Coordinate::DiffersAt(int64_t position, const std::string& first,
                                   const std::string& other) const {
  return Error(ErrorReason::kMembersDiffer, "their coordinate %s is %s and %s at position %d",
               Quote(name_), first, other, position);
}

}  // namespace tensorslice::server
