// Runs a target without libFuzzer, on the same inputs every time.
//
//   fuzz_NAME COUNT      the seeds, and so many mutations of them
//   fuzz_NAME FILE...    those inputs
//
// It cannot see coverage. Instead it builds on the mutations that the target did not refuse.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "base/file.h"
#include "base/log.h"
#include "fuzz/mutation.h"
#include "fuzz/target.h"

namespace yoke::fuzz {
namespace {

std::string current_input, crash_path;

void save_current_input(int signal) {
  [[maybe_unused]] const ssize_t written = ::write(::open(crash_path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644),
                                                   current_input.data(), current_input.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void run_mutations(size_t count) {
  constexpr size_t kLongestInput = 8192;
  std::vector<std::string> pool = seeds();
  const size_t seed_count = pool.size();
  for (const std::string& seed : pool) exercise(current_input = seed);
  const Mutator mutator;
  Dice dice;
  for (size_t run = 0; run < count; ++run) {
    std::string input = pool[dice.below(dice.below(2) == 0 ? seed_count : pool.size())];
    for (size_t changes = dice.from_to(1, 2); changes != 0; --changes) {
      const auto changed = dice.below(2) == 0 ? mutator.change_document(input, dice) : std::nullopt;
      input = changed ? *changed : mutator.change_bytes(input, dice);
    }
    if (accepts([&] { exercise(current_input = input); }) && input.size() < kLongestInput) pool.push_back(input);
  }
  fmt::print("{} seeds; {} of {} mutations were accepted\n", seed_count, pool.size() - seed_count, count);
}

}  // namespace
}  // namespace yoke::fuzz

// An exception that escapes is a finding, and should abort where it was thrown.
int main(int argc, char** argv) {
  using namespace yoke::fuzz;
  yoke::set_quiet(true);
  if (argc == 2 && !std::filesystem::exists(argv[1])) {
    crash_path = std::string(argv[0]) + ".crash";
    fmt::print(stderr, "An input that fails is saved as {}\n", crash_path);
    for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTERM})
      std::signal(signal, save_current_input);
    run_mutations(std::stoul(argv[1]));
    return EXIT_SUCCESS;
  }
  for (int i = 1; i < argc; ++i) {
    const std::string input = yoke::read_file(argv[i]);
    try {
      exercise(input);
    } catch (const yoke::Error& error) {
      fmt::print("{} is refused: {}\n", argv[i], error.what());
    }
  }
}
