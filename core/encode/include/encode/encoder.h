// Results as the bytes of a file, which the command saves and the server sends over HTTP.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "budget/demand.h"
#include "encode/colormap.h"
#include "format/safetensors.h"

namespace tensorslice {

// Takes a file's bytes in order.
class ByteSink {
 public:
  virtual ~ByteSink() = default;

  virtual absl::Status Write(std::span<const std::byte> bytes) = 0;
  absl::Status WriteText(std::string_view text) { return Write(std::as_bytes(std::span(text))); }
};

struct EncodeOptions {
  std::string extension;  // In lower case, with its dot. One of no other format gives a .npy file.
  bool as_stored = false;
  Shading shading = {};
  std::optional<std::string> index_text = {};  // The index as typed, for suggesting another.
  std::filesystem::path temporary_directory = {};
  std::function<void(std::string_view)> advise = {};  // If set, hears of what may surprise.
};

// Makes one file of results as they stream in, in bounded memory.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // Takes whole scalars of one result at a time, in order.
  virtual absl::Status Append(std::span<const std::byte> elements, ByteSink& file) = 0;

  // Writes the next part of what follows the elements, and returns whether that was the last.
  virtual absl::StatusOr<bool> Finish(ByteSink& /*file*/) { return true; }

  // Returns the work of those two, and what they hold beyond a multiple of one Append's bytes.
  virtual Demand demand() const { return {Work::kCompute}; }
};

using EncoderOrError = absl::StatusOr<std::unique_ptr<Encoder>>;

// Fails if the format cannot hold the results. Only .npz and .safetensors take more than the first.
EncoderOrError MakeEncoder(const EncodeOptions& options,
                           std::span<const format::KeyedSpec> results);

// Whether files with this extension are pictures or tables.
bool IsForPeople(std::string_view extension);

}  // namespace tensorslice
