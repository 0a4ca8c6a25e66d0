// Connects a target to libFuzzer. With --export=FOLDER, it only writes its seeds and its dictionary there.
#include <fmt/ranges.h>

#include <csignal>
#include <cstdlib>

#include "base/log.h"
#include "fuzz/mutation.h"
#include "fuzz/target.h"

namespace {

using namespace yoke::fuzz;

void export_to(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder / "seeds");
  size_t count = 0;
  for (const std::string& seed : seeds()) {
    write_file(folder / "seeds" / std::to_string(count++), seed);
    exercise(seed);  // A seed that is refused would leave the campaign with nothing to build on.
  }
  std::string lines;
  for (const std::string& word : dictionary()) {
    lines += fmt::format("\"\\x{:02x}\"\n", fmt::join(std::vector<uint8_t>(word.begin(), word.end()), "\\x"));
  }
  write_file(folder / "dictionary", lines);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's interface.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  constexpr std::string_view kExport = "--export=";
  yoke::set_quiet(true);
  // libFuzzer's own limit is on the wall clock. At the limit on CPU time, ask it to stop after the current input.
  std::signal(SIGXCPU, [](int) { std::raise(SIGUSR1); });
  if (const std::string_view last = (*arguments)[*count - 1]; last.starts_with(kExport)) {
    export_to(last.substr(kExport.size()));
    std::exit(EXIT_SUCCESS);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  accepts([&] { exercise({reinterpret_cast<const char*>(data), size}); });
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  static const Mutator kMutator;
  yoke::Dice dice(seed);
  const auto changed =
      dice.below(3) == 0 ? std::nullopt : kMutator.change_document({reinterpret_cast<char*>(data), size}, dice);
  if (!changed || changed->size() > capacity) return LLVMFuzzerMutate(data, size, capacity);
  return changed->copy(reinterpret_cast<char*>(data), capacity);
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
