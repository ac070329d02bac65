#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/format/handmade.h"
#include "core/io/scratch.h"
#include "reader/reader.h"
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

// Reads one part, and does not confirm its source.
inline absl::Status ReadOne(const ReadPart& part) {
  const auto ticket = std::make_shared<Admission>(AdmissionLimits{1 << 30})->Issue();
  const Workers alone;
  return Read({&part, 1}, {OneThread(), *ticket, alone, alone}).status;
}

// The result's bytes, computed `slot` elements at a time, as a stream would.
inline absl::StatusOr<std::string> Cut(const Source& source, const Index& index = {},
                                       int64_t slot = INT32_MAX) {
  const Plan plan = Must(Plan::Make(index, source.layout()));
  const int64_t count = plan.result().scalar_count();
  const int width = ByteWidth(plan.result().type());
  std::string bytes(count * width, '?');
  for (int64_t begin = 0; begin < count; begin += slot) {
    const ElementRange range{begin, std::min(begin + slot, count)};
    const auto out = std::as_writable_bytes(std::span(bytes)).subspan(begin * width);
    absl::Status status = ReadOne({&source, &plan, range, out.first(range.size() * width)});
    status.Update(source.Confirm());
    if (!status.ok()) return status;
  }
  return bytes;
}

inline absl::StatusOr<std::unique_ptr<server::Store>> MakeStore(const server::StoreOptions& options,
                                                                int64_t memory_limit = 1 << 30) {
  return server::Store::Make(options, std::make_shared<Admission>(AdmissionLimits{memory_limit}));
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
