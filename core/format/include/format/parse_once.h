// Lets parsers read blobs.
#pragma once

#include <memory>
#include <string>

#include "budget/cache.h"
#include "format/header_source.h"
#include "storage/blob.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::format {

// Calls `use` with the blob as parsers see it. Fails if any read or reservation did, whatever `use`
// made of that, or if the blob has changed. `reserve` may be null.
absl::Status Inspect(const Blob& blob, const Cache::Reserve& reserve,
                     absl::FunctionRef<void(const HeaderSource&)> use);

template <typename T>
struct ParseOutcome {
  std::string fingerprint;
  absl::StatusOr<T> value;
};

// Returns what ParseOnce has kept of this state of the blob, or null if that is no value.
template <typename T>
std::shared_ptr<const T> FindParsed(Cache& cache, const std::string& key, const Blob& blob) {
  const auto kept = cache.Find<ParseOutcome<T>>(key);
  if (!kept || kept->fingerprint != blob.description().fingerprint || !kept->value.ok())
    return nullptr;
  return {kept, &*kept->value};
}

// Returns what `parse` makes of the blob, which must not have changed meanwhile. The blob is parsed
// once, however many callers ask, and the outcome kept under `key`. What is wrong within the file
// is kept too, and comes with the path. A failure to read, or to get memory, is not kept.
template <typename T>
absl::StatusOr<std::shared_ptr<const T>> ParseOnce(
    Cache& cache, const std::string& key, const Blob& blob,
    absl::FunctionRef<absl::StatusOr<T>(const HeaderSource&)> parse) {
  using Parsed = ParseOutcome<T>;
  const Blob::Description& file = blob.description();
  const auto is_current = [&](const Parsed& kept) { return kept.fingerprint == file.fingerprint; };
  const auto make = [&](const Cache::Reserve& reserve) -> absl::StatusOr<Parsed> {
    Parsed parsed{file.fingerprint, absl::UnknownError("")};
    TS_RETURN_IF_ERROR(
        Inspect(blob, reserve, [&](const auto& source) { parsed.value = parse(source); }));
    if (IsPassing(parsed.value.status()) || absl::IsCancelled(parsed.value.status()))
      return WithContext(parsed.value.status(), Quote(file.path));
    return parsed;
  };
  TS_ASSIGN_OR_RETURN(const auto parsed, cache.Get<Parsed>(key, is_current, make));
  if (!parsed->value.ok()) return WithContext(parsed->value.status(), Quote(file.path));
  return std::shared_ptr<const T>(parsed, &*parsed->value);
}

}  // namespace tensorslice::format
