#include "output/file_format.h"

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "absl/strings/ascii.h"
#include "io/spool.h"
#include "streams.h"

namespace tensorslice::cli {

EncoderOrError EncoderFor(const OutputOptions& output, std::span<const KeyedSpec> results) {
  return MakeEncoder(
      {ExtensionOf(output.path.value_or("")), output.as_stored, output.shading, output.index_text,
       io::TemporaryDirectory(), [](std::string_view advice) { std::cerr << advice << '\n'; }},
      results);
}

std::string ExtensionOf(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename();
  return absl::AsciiStrToLower(name.substr(std::min(name.rfind('.'), name.size())));
}

bool HoldsSeveral(const OutputOptions& output) {
  const std::string extension = ExtensionOf(output.path.value_or(""));
  return extension == ".npz" || extension == ".safetensors";
}

}  // namespace tensorslice::cli
