// Carries out each command. Results go to standard output, and remarks to standard error.
#pragma once

#include <array>

#include "absl/status/status.h"
#include "invocation.h"
#include "tensorslice/client.h"

namespace tensorslice::cli {

// Defined in transfer_commands.cc. Without `attributes`, RunPut stores those of the file.
absl::Status RunSlice(SourceArgument source, const Operation& operation,
                      const OutputOptions& output, const Context& context);
absl::Status RunRange(const Range& range, const OutputOptions& output, const Context& context);
absl::Status RunPut(const std::string& name, const LocalFile& file, UploadOptions upload,
                    const std::optional<std::string>& attributes, const Context& context);

// Defined in show_command.cc. `draws` asks for a picture even if the output is no terminal.
absl::Status RunShow(SourceArgument source, Operation operation, const OutputOptions& output,
                     bool draws, const Context& context);

// Defined in list_command.cc. The second prints what a shell may put in place of `start`.
absl::Status RunList(const ListCommand& command, const Context& context);
absl::Status CompleteName(const std::string& start, const Context& context);

// Defined in query_commands.cc.
absl::Status RunInfo(const Stored& source, const Context& context);
absl::Status RunRemove(const Stored& tensor, const Context& context);
absl::Status RunHealth(const Context& context);
absl::Status RunServerInfo(const Context& context);

// Defined in load_command.cc.
absl::Status RunCompare(const std::array<std::string, 2>& paths,
                        const std::optional<std::string>& html_path, const Context& context);
absl::Status RunLoad(const LoadCommand& command, const Context& context);

}  // namespace tensorslice::cli
