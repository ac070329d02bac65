// Lets tests/python/test_scenarios.py drive the C++ client. It takes the address and options of the
// form NAME=VALUE, and then a call on each line of standard input: a verb, a name and a file's
// path, with tabs between them. It prints "progress" when results start to arrive, and then the
// outcome's code, reason and text. Tensors travel through the file, as bytes.
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "arguments/token_file.h"
#include "io/file.h"
#include "tensorslice/client.h"
#include "tensorslice/internal/status_macros.h"
#include "tensorslice/internal/text.h"
#include "wire/process.h"

namespace tensorslice {
namespace {

using Settings = std::map<std::string, std::string>;

absl::StatusOr<ClientOptions> OptionsOf(const Settings& settings) {
  ClientOptions options;
  for (const auto& [name, value] : settings) {
    if (name == "retry_window") options.resume_window = absl::Seconds(std::stod(value));
    if (name == "stripes") options.stripes = std::stoi(value);
    if (name == "token") options.token = value;
    if (name == "token_file") {
      TS_ASSIGN_OR_RETURN(options.token, cli::ReadToken(value));
    }
    if (name == "ca") {
      TS_ASSIGN_OR_RETURN(options.tls.emplace().authority, io::ReadTextFile(value));
    }
  }
  return options;
}

// Makes the call, which takes `data` or replaces it.
absl::Status Perform(const Client& client, const std::string& verb, const std::string& name,
                     std::string& data, const CallOptions& options) {
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(data));
  TS_ASSIGN_OR_RETURN(const TensorView view,
                      TensorView::Make(DataType::kUint8, {std::ssize(data)}, bytes));
  if (verb == "server_info") return client.GetServerInfo(options).status();
  if (verb == "check_health") return client.CheckHealth(options);
  if (verb == "delete") return client.Remove({name}, options);
  if (verb == "upload") return client.Put(name, view, {}, options).status();
  if (verb == "reverse_in_place") {
    return client.RunInto(Batch::Of(view, Index{Slice{.step = -1}}), bytes, options).status();
  }
  if (verb == "names") {
    TS_ASSIGN_OR_RETURN(const Listing listing, client.List({name}, options));
    for (const TensorInfo& tensor : listing.tensors) data += tensor.name + ' ';
    return absl::OkStatus();
  }
  TS_ASSIGN_OR_RETURN(const Tensor tensor, client.Slice(Stored{name}, Index{}, options));
  data.assign(tensor.values<char>().begin(), tensor.values<char>().end());
  return absl::OkStatus();
}

void Serve(const std::string& address, const Settings& settings) {
  const absl::StatusOr<ClientOptions> client_options = OptionsOf(settings);
  const Client client(address, client_options.value_or(ClientOptions()));
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string> words = absl::StrSplit(line, '\t');
    std::string data = (std::ostringstream() << std::ifstream(words[2]).rdbuf()).str();
    bool has_received = false;
    const auto on_progress = [&](const Progress& now) {
      if (now.received > 0 && !std::exchange(has_received, true)) std::cout << "progress" << '\n';
    };
    absl::Status status = client_options.status();
    if (status.ok()) {
      status = Perform(client, words[0], words[1], data,
                       {.timeout = absl::Seconds(std::stod(settings.at("timeout"))),
                        .on_progress = on_progress});
    }
    std::ofstream(words[2]) << data;
    const ErrorReason reason = DetailsOf(status).reason;
    std::cout << absl::StatusCodeToString(status.code()) << '\t'
              << (reason == ErrorReason::kUnknown ? "" : NameOf(reason)) << '\t'
              << Escape(std::string(status.message())) << '\n';
  }
}

}  // namespace
}  // namespace tensorslice

// NOLINTNEXTLINE(bugprone-exception-escape): a test's mistake may as well end the program.
int main(int argc, char** argv) {
  tensorslice::wire::PrepareProcess();
  std::cout << std::unitbuf;
  tensorslice::Settings settings;
  for (int i = 2; i < argc; ++i) settings.insert(absl::StrSplit(argv[i], absl::MaxSplits('=', 1)));
  tensorslice::Serve(argv[1], settings);
}
