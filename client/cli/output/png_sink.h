// Rows, columns and up to four channels as a picture. uint8 and uint16 are kept as they are, unless
// the shading says otherwise, and all else is scaled to 8 bits.
#pragma once

#include "output/result_sink.h"

namespace tensorslice::cli {

absl::Status CheckPng(const OutputOptions& output, const TensorSpec& spec);
absl::StatusOr<std::unique_ptr<ResultSink>> MakePngSink(const TensorSpec& spec,
                                                        const Shading& shading,
                                                        const OutputFile& file);

}  // namespace tensorslice::cli
