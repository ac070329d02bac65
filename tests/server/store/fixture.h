#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/format/handmade.h"
#include "core/io/scratch.h"
#include "server/store.h"
#include "support/status.h"
#include "tensorslice/cpu_backend.h"

namespace tensorslice::test {

namespace fs = std::filesystem;

// A .npy file of a uint8 vector that holds `text`.
inline std::string TextNpy(std::string_view text) {
  return Npy("|u1", "(" + std::to_string(text.size()) + ",)", text);
}

// ThreadSanitizer cannot see how oneTBB's workers synchronise, so these tests do without them.
inline CpuBackend OneThread() { return CpuBackend({.min_task_bytes = int64_t{1} << 40U}); }

// The result's bytes, computed `chunk` elements at a time, as a stream would.
inline absl::StatusOr<std::string> Cut(const server::Source& source, const Index& index = {},
                                       int64_t chunk = INT32_MAX) {
  const Plan plan = Must(Plan::Make(index, source.layout()));
  const int64_t count = plan.result().element_count();
  const int width = ByteWidth(plan.result().type());
  std::string bytes(count * width, '?');
  for (int64_t begin = 0; begin == 0 || begin < count; begin += chunk) {
    const ElementRange range{begin, std::min(begin + chunk, count)};
    const auto out = std::as_writable_bytes(std::span(bytes)).subspan(begin * width);
    absl::Status status = source.Run(plan, OneThread(), range, out.first(range.size() * width));
    status.Update(source.Verify());
    if (!status.ok()) return status;
  }
  return bytes;
}

class StoreTest : public testing::Test {
 protected:
  // Another server on the same directory.
  std::unique_ptr<server::Store> Replica(server::StoreOptions options = {.writable = true}) const {
    options.directory = data_.path();
    return Must(server::Store::Make(options));
  }

  absl::StatusOr<std::string> Fetch(std::string_view name) const {
    const auto source = store_->Open(name, "");
    return source.ok() ? Cut(**source) : source.status();
  }

  Scratch data_;
  std::unique_ptr<server::Store> store_ = Replica();
};

}  // namespace tensorslice::test
