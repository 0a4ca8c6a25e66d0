// Fetches a model under the settings of the environment, and prints its folder.
#include <cstdio>
#include <string_view>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/hub/hub.h"

int main(int count, char** arguments) {
  if (count < 2) {
    std::fputs("usage: hub_driver MODEL [--description] [--quiet]\n", stderr);
    return 2;
  }
  auto files = yoke::ModelFiles::everything;
  for (int i = 2; i < count; ++i) {
    if (arguments[i] == std::string_view("--description")) files = yoke::ModelFiles::description;
    if (arguments[i] == std::string_view("--quiet")) yoke::set_quiet(true);
  }
  try {
    fmt::print("{}\n", yoke::fetch_model(arguments[1], files).string());
    return 0;
  } catch (const yoke::Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
