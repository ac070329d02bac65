// Files put together byte by byte, with no help from the code under test.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorslice::test {

template <typename T>
std::string Raw(const std::vector<T>& values) {
  if (values.empty()) return "";
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The header is not padded, so the data lies wherever it happens to.
inline std::string RawNpy(std::string_view dictionary, std::string_view data, char version = 1) {
  const std::string length = Raw<uint64_t>({dictionary.size()}).substr(0, version == 1 ? 2 : 4);
  return (std::string("\x93NUMPY") + version + '\0' + length).append(dictionary).append(data);
}

inline std::string Npy(const std::string& descr, const std::string& shape, std::string_view data,
                       bool fortran = false, char version = 1) {
  return RawNpy("{'descr': '" + descr + "', 'fortran_order': " + (fortran ? "True" : "False") +
                    ", 'shape': " + shape + ", }\n",
                data, version);
}

inline std::string RawSafetensors(std::string_view json, std::string_view data) {
  return Raw<uint64_t>({json.size()}).append(json).append(data);
}

// One uint8 vector for each key, holding the key's own text.
inline std::string Safetensors(const std::vector<std::string>& keys) {
  std::string json = R"({"__metadata__":{})";
  std::string data;
  for (const std::string& key : keys) {
    json += ",\"" + key + R"(":{"dtype":"U8","shape":[)" + std::to_string(key.size()) +
            R"(],"data_offsets":[)" + std::to_string(data.size()) + "," +
            std::to_string(data.size() + key.size()) + "]}";
    data += key;
  }
  return RawSafetensors(json + "}", data);
}

inline constexpr std::string_view kLfsPointer =
    "version https://git-lfs.github.com/spec/v1\noid sha256:0123456789abcdef\nsize 4096\n";

}  // namespace tensorslice::test
