#include <optional>
#include <utility>

#include "format/readers.h"
#include "format/safetensors.h"
#include "json.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/status_macros.h"

namespace tensorslice::format {

absl::StatusOr<Contents> ReadShardIndex(const HeaderSource& file) {
  TS_RETURN_IF_ERROR(file.ReadStart().status());
  if (file.size() > kMaxSafetensorsHeaderBytes) {
    return Error(ErrorReason::kLimitExceeded, "the index has %d bytes; the limit is %d",
                 file.size(), kMaxSafetensorsHeaderBytes);
  }
  std::optional<Contents::Builder> builder;
  TS_RETURN_IF_ERROR(WalkJson(file, 0, file.size(), [&](JsonPath path, const JsonValue& value) {
    if (path.empty() || path[0] != "weight_map") return absl::OkStatus();
    if (path.size() == 2 && value.kind == JsonValue::Kind::kString) {
      return builder->AddShard(path[1], value.text);
    }
    if (path.size() > 1 || value.kind != JsonValue::Kind::kObject) {
      return Error(ErrorReason::kDamagedFile, "the weight_map does not map keys to file names");
    }
    builder.emplace(file);
    return absl::OkStatus();
  }));
  if (!builder) return Error(ErrorReason::kDamagedFile, "the index has no weight_map");
  TS_RETURN_IF_ERROR(builder->AddPart("index", ZipMember{0, file.size(), file.size()}));
  return std::move(*builder).Finish();
}

}  // namespace tensorslice::format
