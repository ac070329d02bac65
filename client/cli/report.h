// Prints the server's answers to standard output, for people or as one line of JSON.
#pragma once

#include <string>
#include <vector>

#include "tensorslice/batch.h"
#include "tensorslice/catalog.h"

namespace tensorslice::cli {

void Report(const TensorInfo& tensor, bool json);
void Report(const Listing& listing, bool json);
void ReportSkipped(const std::vector<StoreProblem>& problems, bool json);
void Report(const ServerInfo& server, bool json);
void ReportRemoval(const std::string& name, bool json);

}  // namespace tensorslice::cli
