// One libFuzzer program for all targets. libFuzzer ignores the flags that have two dashes.
//
//   tensorslice-fuzz --list
//   tensorslice-fuzz --target=NAME [--seed-into=DIRECTORY] [LIBFUZZER_ARGUMENT...]
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "fuzz.h"
#include "tensorslice/error.h"
#include "tensorslice/internal/text.h"

namespace tensorslice::fuzz {
namespace {

Target chosen_target;

std::optional<std::string_view> FlagValue(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return argument.substr(prefix.size());
  }
  return std::nullopt;
}

void WriteSeeds(const Target& target, const std::filesystem::path& directory) {
  std::filesystem::create_directories(directory);
  int number = 0;
  for (const std::string& seed : target.make_seeds()) {
    std::ofstream file(directory / absl::StrFormat("seed-%d", number++), std::ios::binary);
    Require((file << seed).flush().good(), "the seed was written");
  }
}

// Returns the exit status if there is nothing to fuzz.
std::optional<int> Initialize(std::span<char*> arguments) {
  const std::array targets = {IndexTarget(),   NpyTarget(),     SafetensorsTarget(), WireTarget(),
                              FramesTarget(),  RequestTarget(), ZipTarget(),         PickleTarget(),
                              TokensTarget(),  ZarrTarget(),    ChunksTarget(),      NetcdfTarget(),
                              FiltersTarget(), TextsTarget(),   ConventionsTarget(), TiffTarget(),
                              NiftiTarget()};
  if (FlagValue(arguments, "--list")) {
    for (const Target& target : targets) absl::PrintF("%s\n", target.name);
    return 0;
  }
  const std::string_view name = FlagValue(arguments, "--target=").value_or("");
  const auto* target = std::ranges::find(targets, name, &Target::name);
  if (target == targets.end()) {
    absl::FPrintF(stderr, "--target=%s is none of those that --list prints\n", Escape(name));
    return 2;
  }
  chosen_target = *target;
  if (const auto directory = FlagValue(arguments, "--seed-into=")) WriteSeeds(*target, *directory);
  return std::nullopt;
}

}  // namespace

void Require(bool holds, std::string_view claim, std::source_location where) {
  if (holds) return;
  absl::FPrintF(stderr, "%s:%d: it is not true that %s\n", where.file_name(), where.line(), claim);
  std::abort();
}

void RequireClearError(const absl::Status& error, std::source_location where) {
  constexpr size_t kMaxTextBytes = 1024;
  const std::string text(error.message());
  const bool has_reason = DetailsOf(error).reason != ErrorReason::kUnknown;
  const auto is_control = [](unsigned char byte) { return byte < ' '; };
  if (has_reason && !text.empty() && text.size() <= kMaxTextBytes && IsUtf8(text) &&
      std::ranges::none_of(text, is_control)) {
    return;
  }
  Require(false, "this error has a reason and one short line of text: " + Escape(text), where);
}

}  // namespace tensorslice::fuzz

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

int LLVMFuzzerInitialize(int* count, char*** arguments) {
  if (const auto status = tensorslice::fuzz::Initialize(std::span(*arguments, *count))) {
    std::fflush(nullptr);
    std::_Exit(*status);
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensorslice::fuzz::chosen_target.check({reinterpret_cast<const char*>(data), size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  const auto mutate = tensorslice::fuzz::chosen_target.mutate;
  if (mutate != nullptr && seed % 4 != 0) {
    const std::string mutant = mutate({reinterpret_cast<const char*>(data), size}, seed);
    if (mutant.size() <= max_size) return std::ranges::copy(mutant, data).out - data;
  }
  return LLVMFuzzerMutate(data, size, max_size);
}
}
