#include "io/processor.h"

#include <fstream>

#include "tensorslice/internal/text.h"

namespace tensorslice::io {

const std::string& ProcessorName() {
  static const std::string kName = []() -> std::string {
    std::ifstream facts("/proc/cpuinfo");
    for (std::string line; std::getline(facts, line) && !line.empty();) {
      const size_t colon = line.find(": ");
      if (line.starts_with("model name") && colon != std::string::npos)
        return Escape(line.substr(colon + 2));
    }
    return "";
  }();
  return kName;
}

}  // namespace tensorslice::io
