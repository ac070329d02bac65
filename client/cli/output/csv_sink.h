// A matrix as lines of text, whose numbers read back exactly. A vector is one column.
#pragma once

#include "output/result_sink.h"

namespace tensorslice::cli {

absl::Status CheckCsv(const OutputOptions& output, const TensorSpec& spec);
std::unique_ptr<ResultSink> MakeCsvSink(const TensorSpec& spec, char separator,
                                        const OutputFile& file);

}  // namespace tensorslice::cli
