// Real files for tests.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tensorslice::test {

inline std::span<const std::byte> BytesOf(std::string_view text) {
  return std::as_bytes(std::span(text));
}

// A new directory that is removed with all it holds.
class Scratch {
 public:
  Scratch() {
    std::string pattern = testing::TempDir() + "tensorslice-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
    path_ = pattern;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

  // Writes in place, making the directories on the way.
  std::filesystem::path Write(std::string_view name, std::string_view bytes) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    if (!(std::ofstream(file, std::ios::binary) << bytes << std::flush)) {
      throw std::runtime_error("cannot write " + file.string());
    }
    return file;
  }

  std::string Read(std::string_view name) const {
    std::string bytes(std::filesystem::file_size(path_ / name), '\0');
    std::ifstream(path_ / name, std::ios::binary).read(bytes.data(), std::ssize(bytes));
    return bytes;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace tensorslice::test
