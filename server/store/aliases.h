// Folders, and files that stand for folders, whose part of a tensor's name is not their own name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorslice::server {

struct Alias {
  enum class Kind : uint8_t {
    kZarrFolder,     // "g.zarr" is "g".
    kZarrZip,        // So are "g.zarr.zip" and "g.zip".
    kHubRepository,  // "models--ORG--NAME" is "ORG/NAME", and leads to the revision of refs/main.
  };

  // Returns no value if a folder, or a file, of that name has none.
  static std::optional<Alias> Of(const std::string& file_name, bool is_folder);

  // Returns the likeliest aliases that `name` could start with. An archive's whole name is one.
  static std::vector<Alias> AllFor(std::string_view name);

  Kind kind;
  std::string label;
  std::string file_name;
};

}  // namespace tensorslice::server
