// The conversions of indexes and of the other steps of a view, and what they share with the rest.
#pragma once

#include <string_view>

#include "tensorslice/steps.h"
#include "tensorslice/v1/operation.pb.h"

namespace tensorslice::wire {

v1::DataType Encode(DataType type);
absl::StatusOr<DataType> Decode(v1::DataType type);

void Encode(const Scalar& scalar, v1::Scalar& out);

// `what` names the scalar in an error.
absl::StatusOr<Scalar> Decode(const v1::Scalar& scalar, std::string_view what);

void Encode(const Index& index, v1::Index& out);
absl::StatusOr<IndexStep> Decode(const v1::Index& index);

void Encode(const Step& step, v1::Step& out);
absl::StatusOr<Step> Decode(const v1::Step& step);

absl::Status NotSetError(std::string_view what);

}  // namespace tensorslice::wire
