#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "format/virtual_layout.h"
#include "tensorslice/layout.h"

namespace tensorslice::server {

format::Selection AllOf(const Shape& shape);

// Visits mappings that together do what one does, and whose selections are even, have limits and
// are not empty. `from` selects from a source of `source_shape`, as far as which an unlimited range
// goes.
absl::Status ForEachEvenPart(
    const format::Selection& from, const format::Selection& to, const Shape& source_shape,
    absl::FunctionRef<absl::Status(const format::Selection& from, const format::Selection& to)>
        visit);

}  // namespace tensorslice::server
