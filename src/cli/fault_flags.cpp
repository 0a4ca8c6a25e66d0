#include "cli/fault_flags.h"

namespace yoke::cli {

void add_fault_flags(Flags& flags, Seconds& deadline) {
  flags.section("Nodes");
  flags.add(
      "--fault-deadline", "S",
      fmt::format("Seconds for which a rank, node or cable may be silent before yoke goes on without it (default {:g})",
                  deadline.count()),
      [&deadline](const std::string& value) {
        constexpr double kLeast = 2, kMost = 86400;  // A pause of one second must pass, between two heartbeats.
        const double seconds = parse_number(value);
        if (!(seconds >= kLeast && seconds <= kMost)) {
          fail<UsageError>("found '{}'; expected {} to {} seconds", value, kLeast, kMost);
        }
        deadline = Seconds(seconds);
      });
}

}  // namespace yoke::cli
