#include "cluster/launch/contact.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/platform.h"

namespace yoke::launch {
namespace {

std::string model_named_in(std::span<const std::string> command) {
  constexpr std::string_view kJoined = "--model=";
  std::string model;
  for (size_t i = 0; i < command.size(); ++i) {
    if (command[i] == "--model" && i + 1 < command.size()) model = command[i + 1];
    if (command[i].starts_with(kJoined)) model = command[i].substr(kJoined.size());
  }
  return model;
}

}  // namespace

Job node_job(const Machine& head, const Machine& node, uint16_t port, std::span<const std::string> command) {
  const std::string endpoint = fmt::format("{}:{}", node.identity == head.identity ? "127.0.0.1" : "0.0.0.0", port);
  // Whoever starts a node owns it, and so may name a folder for it.
  return {.arguments = {"node", "--key-stdin", "--once", "--listen", endpoint}, .model = model_named_in(command)};
}

std::vector<std::string> addresses_of(const Machine& node, const Machine& head, std::span<const std::string> listed) {
  if (node.identity == head.identity) return {"127.0.0.1"};
  std::vector<std::string> addresses;
  const auto add = [&](const std::string& address) {
    // Both may have the same address, as on a container bridge. It would lead the head to itself.
    const bool is_useless = address.find(':') != std::string::npos || address.starts_with("127.") ||
                            std::ranges::count(head.interfaces, address, &NetworkInterface::address) != 0;
    if (!is_useless && std::ranges::count(addresses, address) == 0) addresses.push_back(address);
  };
  for (const NetworkInterface& each : node.interfaces) add(each.address);
  std::ranges::for_each(listed, add);
  // The same machine under another account.
  if (addresses.empty()) addresses.emplace_back("127.0.0.1");
  return addresses;
}

std::vector<std::string> own_arguments() {
  std::vector<std::string> words = command_line();
  if (!words.empty()) words.erase(words.begin());
  return words;
}

}  // namespace yoke::launch
