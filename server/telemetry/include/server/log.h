#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string_view>

namespace tensorslice::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };

struct LogField {
  const char* key;
  std::string_view value;  // Written escaped, and left out if empty.
};

// Prints a line for each event on standard error. A thread of its own writes them, so a log that
// nobody reads loses its oldest lines and delays no call. Thread-safe.
class Log {
 public:
  Log(LogLevel least, LogFormat format);

  // Waits until all is written.
  ~Log();

  bool Wants(LogLevel level) const { return level >= least_; }
  void Write(LogLevel level, std::string_view message, std::initializer_list<LogField> fields = {});

 private:
  struct Writer;

  const LogLevel least_;
  const LogFormat format_;
  std::unique_ptr<Writer> writer_;
};

}  // namespace tensorslice::server
