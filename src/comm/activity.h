#pragma once

#include <cstdint>
#include <string>

namespace yoke {

// What a Group is doing, as another thread sees it.
struct GroupActivity {
  struct Wait {
    uint64_t peer = 0;
    std::string cable;  // This rank's end, such as "10.0.0.1 (eth0)".
    bool is_unplugged = false;

    void fields(auto& visit) { visit(peer, cable, is_unplugged); }
  };

  bool is_waiting = false;
  uint64_t polls = 0;  // Grows for as long as the waiting thread runs.
  uint64_t moves = 0;  // Grows when data moves, and when a wait ends.
  Wait wait;           // The latest that lasted more than a moment.
  uint64_t bytes_sent = 0;
};

}  // namespace yoke
