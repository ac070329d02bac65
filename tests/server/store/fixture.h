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
  int64_t begin = 0;
  do {
    ElementRange range{begin, std::min(begin + chunk, count)};
    if (range.end < count) range.end = source.BandEnd(plan, range);
    const auto out = std::as_writable_bytes(std::span(bytes)).subspan(begin * width);
    absl::Status status = source.Run(plan, OneThread(), range, out.first(range.size() * width), {});
    status.Update(source.Verify());
    if (!status.ok()) return status;
    begin = range.end;
  } while (begin < count);
  return bytes;
}

inline absl::StatusOr<std::unique_ptr<server::Store>> MakeStore(const server::StoreOptions& options,
                                                                int64_t memory_limit = 1 << 30) {
  return server::Store::Make(
      options, std::make_shared<server::Admission>(server::AdmissionLimits{memory_limit}));
}

class StoreTest : public testing::Test {
 protected:
  // Another server on the same directory.
  std::unique_ptr<server::Store> Replica(server::StoreOptions options = {.writable = true}) const {
    options.directory = data_.path();
    return Must(MakeStore(options));
  }

  absl::StatusOr<std::string> Fetch(std::string_view name) const {
    const auto source = store_->Open({std::string(name)});
    return source.ok() ? Cut(**source) : source.status();
  }

  Scratch data_;
  std::unique_ptr<server::Store> store_ = Replica();
};

}  // namespace tensorslice::test
