#include "server/log.h"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::server {
namespace {

constexpr size_t kMaxWaitingLines = 4096;
constexpr size_t kMaxValueBytes = 1000;

constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                spdlog::level::err};

// The result is valid in JSON and in logfmt alike, since Escape leaves no control character.
std::string AsLiteral(std::string_view text) {
  return '"' + absl::StrReplaceAll(Escape(text, kMaxValueBytes), {{"\\", "\\\\"}, {"\"", "\\\""}}) +
         '"';
}

}  // namespace

struct Log::Writer {
  std::shared_ptr<spdlog::details::thread_pool> thread =
      std::make_shared<spdlog::details::thread_pool>(kMaxWaitingLines, 1);
  std::shared_ptr<spdlog::logger> logger =
      std::make_shared<spdlog::async_logger>("", std::make_shared<spdlog::sinks::stderr_sink_mt>(),
                                             thread, spdlog::async_overflow_policy::overrun_oldest);
};

Log::Log(LogLevel least, LogFormat format)
    : least_(least), format_(format), writer_(std::make_unique<Writer>()) {
  writer_->logger->set_level(spdlog::level::debug);
  writer_->logger->set_pattern(format == LogFormat::kJson
                                   ? R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l",%v})"
                                   : "time=%Y-%m-%dT%T.%eZ level=%l %v",
                               spdlog::pattern_time_type::utc);
}

Log::~Log() = default;

void Log::Write(LogLevel level, std::string_view message, std::initializer_list<LogField> fields) {
  if (!Wants(level)) return;
  const bool json = format_ == LogFormat::kJson;
  std::string line = (json ? "\"message\":" : "message=") + AsLiteral(message);
  for (const auto& [key, value] : fields) {
    if (value.empty()) continue;
    line += json ? absl::StrFormat(",\"%s\":", key) : absl::StrFormat(" %s=", key);
    line += AsLiteral(value);
  }
  writer_->logger->log(kLevels[static_cast<size_t>(level)], spdlog::string_view_t(line));
}

}  // namespace tensorslice::server
