// Reads a mix from JSON.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "load/options.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::load {
namespace {

using Json = nlohmann::ordered_json;

absl::StatusOr<std::string> TextOf(const Json& entry, const char* key) {
  if (entry.at(key).is_string()) return entry.at(key).get<std::string>();
  return absl::InvalidArgumentError(absl::StrFormat("'%s' must be a string", key));
}

absl::StatusOr<std::vector<int64_t>> WindowOf(const Json& window) {
  const auto is_length = [](const Json& length) {
    return length.is_number_unsigned() && std::in_range<int64_t>(length.get<uint64_t>());
  };
  if (window.is_array() && std::all_of(window.begin(), window.end(), is_length)) {
    return window.get<std::vector<int64_t>>();
  }
  return absl::InvalidArgumentError("'window' must be a list of lengths, such as [64, 64]");
}

absl::StatusOr<int64_t> CountOf(const Json& entry, const char* key, int64_t most) {
  const Json& count = entry.at(key);
  if (count.is_number_unsigned() && count != 0 && std::cmp_less_equal(count.get<uint64_t>(), most))
    return count.get<int64_t>();
  return absl::InvalidArgumentError(
      absl::StrFormat("'%s' must be an integer from 1 to %d", key, most));
}

absl::StatusOr<SpelledSteps> StepsOf(const Json& entry, const char* key) {
  TS_ASSIGN_OR_RETURN(const std::string text, TextOf(entry, key));
  return SpelledSteps::Parse(text);
}

absl::StatusOr<StoredRead> ParseRead(const Json& entry) {
  if (entry.contains("preset") || entry.count("source") + entry.count("prefix") != 1 ||
      entry.count("index") + entry.count("window") + entry.count("rows") != 1) {
    return absl::InvalidArgumentError(
        "it must have either 'preset', or 'source' or 'prefix' with 'rows' or one of 'index' and "
        "'window'");
  }
  StoredRead read{.is_prefix = entry.contains("prefix")};
  TS_ASSIGN_OR_RETURN(read.source, TextOf(entry, read.is_prefix ? "prefix" : "source"));
  if (entry.contains("window")) {
    TS_ASSIGN_OR_RETURN(read.part.emplace<RandomWindow>().lengths, WindowOf(entry["window"]));
  } else if (entry.contains("rows")) {
    TS_ASSIGN_OR_RETURN(read.part.emplace<RandomRows>().count,
                        CountOf(entry, "rows", kMaxListEntries));
  } else {
    TS_ASSIGN_OR_RETURN(read.part, StepsOf(entry, "index"));
  }
  if (entry.contains("skew")) {
    auto* const rows = std::get_if<RandomRows>(&read.part);
    if (rows == nullptr) return absl::InvalidArgumentError("'skew' needs 'rows'");
    rows->skew = entry["skew"].is_number() ? entry["skew"].get<double>() : -1;
    if (rows->skew < 0 || rows->skew > RandomRows::kMaxSkew) {
      return absl::InvalidArgumentError(
          absl::StrFormat("'skew' must be a number from 0 to %g", RandomRows::kMaxSkew));
    }
  }
  if (entry.contains("concat")) {
    if (read.is_prefix) return absl::InvalidArgumentError("'concat' needs a 'source'");
    TS_ASSIGN_OR_RETURN(const std::string axis, TextOf(entry, "concat"));
    TS_ASSIGN_OR_RETURN(read.concat, JoinAxis::Parse(axis));
  }
  if (entry.contains("view")) {
    TS_ASSIGN_OR_RETURN(read.view, StepsOf(entry, "view"));
  }
  if (entry.contains("batch")) {
    TS_ASSIGN_OR_RETURN(read.batch, CountOf(entry, "batch", StoredRead::kMaxBatch));
  }
  return read;
}

absl::StatusOr<MixEntry> ParseEntry(const Json& entry) {
  constexpr auto kKeys =
      std::to_array<std::string_view>({"batch", "concat", "index", "prefix", "preset", "rows",
                                       "skew", "source", "view", "weight", "window"});
  constexpr double kMaxWeight = 1e15;
  if (!entry.is_object()) return absl::InvalidArgumentError("it must be an object");
  for (const auto& item : entry.items()) {
    if (std::ranges::count(kKeys, item.key()) > 0) continue;
    return absl::InvalidArgumentError("unknown key " + Quote(item.key()));
  }
  double weight = 1;
  if (entry.contains("weight")) {
    weight = entry["weight"].is_number() ? entry["weight"].get<double>() : 0;
    if (weight <= 0 || weight > kMaxWeight) {
      return absl::InvalidArgumentError("'weight' must be a number above 0, up to 1e15");
    }
  }
  const size_t other_keys = entry.size() - entry.count("weight");
  if (other_keys == 1 && entry.contains("preset")) {
    TS_ASSIGN_OR_RETURN(const std::string name, TextOf(entry, "preset"));
    TS_ASSIGN_OR_RETURN(const Preset preset, ParsePreset(name));
    return MixEntry{preset, weight};
  }
  TS_ASSIGN_OR_RETURN(StoredRead read, ParseRead(entry));
  return MixEntry{std::move(read), weight};
}

}  // namespace

absl::StatusOr<Mix> ParseMix(std::string_view text) {
  Json entries;
  try {
    entries = Json::parse(text);
  } catch (const Json::exception& error) {
    constexpr size_t kMaxComplaintBytes = 300;
    const std::string_view complaint = error.what();  // "[json.exception.NAME] TEXT"
    return absl::InvalidArgumentError(
        Escape(complaint.substr(complaint.find(' ') + 1), kMaxComplaintBytes));
  }
  if (!entries.is_array() || entries.empty()) {
    return absl::InvalidArgumentError("a mix must be a list of one or more workloads");
  }
  Mix mix;
  for (const Json& entry : entries) {
    absl::StatusOr<MixEntry> parsed = ParseEntry(entry);
    if (!parsed.ok()) {
      return WithContext(parsed.status(), absl::StrFormat("entry %d", mix.size() + 1));
    }
    mix.push_back(*std::move(parsed));
  }
  return mix;
}

}  // namespace tensorslice::load
