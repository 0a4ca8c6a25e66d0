#pragma once

#include <iostream>
#include <string>

#include "base/error.h"
#include "base/json.h"

namespace yoke {

// Answers each line of standard input, a job in JSON, with a line: its result, or {"error": ..., "usage": bool}.
inline void answer_json_lines(Json (&run)(const Json& job)) {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    Json answer;
    try {
      answer = run(parse_json(line, "the job"));
    } catch (const Error& error) {
      answer = {{"error", error.what()}, {"usage", dynamic_cast<const UsageError*>(&error) != nullptr}};
    }
    std::cout << dump_json(answer) << '\n' << std::flush;
  }
}

}  // namespace yoke
