#include "cluster/launch/hostfile.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace yoke {
namespace {

constexpr size_t kMostHosts = 256;

bool is_made_of(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char c) {
    return std::isalnum(c) != 0 || punctuation.find(static_cast<char>(c)) != std::string_view::npos;
  });
}

std::string_view fault_in_ip(std::string_view text) {
  return is_ip_address(text) ? "" : "expected an IP address such as 192.168.0.1, without a port or a prefix length";
}

std::string_view fault_in_device(std::string_view name) {
  return is_made_of(name, "_-.:") ? "" : "expected the name of an RDMA device, such as rdma_en2 or mlx5_0";
}

// Part of the file, as messages name it.
class PlaceInFile {
 public:
  explicit PlaceInFile(std::string name) : name_(std::move(name)) {}

  [[noreturn]] void refuse(std::string_view field, const Json& value, std::string_view expectation) const {
    constexpr size_t kLongest = 60;
    const std::string shown = value.dump(-1, ' ', /*ensure_ascii=*/true);
    fail("{}: {} is {}{}; {}", name_, field, shown.substr(0, kLongest), shown.size() > kLongest ? "..." : "",
         expectation);
  }

  // A null counts as absent.
  static const Json& member(const Json& object, const char* key) {
    static const Json kAbsent;
    return object.contains(key) ? object[key] : kAbsent;
  }

  const Json& required(const Json& object, const char* key, std::string_view expectation) const {
    if (!object.contains(key)) fail("{}: \"{}\" is missing; {}", name_, key, expectation);
    return object[key];
  }

  using Check = std::string_view (*)(std::string_view);

  std::string text(std::string_view field, const Json& value, Check fault_in) const {
    if (!value.is_string()) refuse(field, value, "expected text in double quotes");
    auto text = value.get<std::string>();
    if (const std::string_view fault = fault_in(text); !fault.empty()) refuse(field, value, fault);
    return text;
  }

  std::vector<std::string> texts(std::string_view field, const Json& list, Check fault_in) const {
    if (!list.is_null() && !list.is_array()) refuse(field, list, "expected a list in square brackets");
    std::vector<std::string> items;
    for (const Json& item : list) items.push_back(text(fmt::format("{}[{}]", field, items.size()), item, fault_in));
    return items;
  }

 private:
  std::string name_;
};

std::vector<std::vector<std::string>> parse_rdma(const PlaceInFile& place, const Json& row, size_t rank, size_t ranks) {
  if (!row.is_null() && (!row.is_array() || (!row.empty() && row.size() != ranks))) {
    place.refuse("\"rdma\"", row, fmt::format("expected a list with an entry for each of the {} hosts", ranks));
  }
  std::vector<std::vector<std::string>> cells;
  for (const Json& cell : row) {
    const std::string field = fmt::format("\"rdma\"[{}]", cells.size());
    if (cells.size() == rank && !cell.empty()) place.refuse(field, cell, "expected null, since that is this host");
    if (cell.is_string()) {
      cells.push_back({place.text(field, cell, fault_in_device)});
    } else if (cell.is_null() || cell.is_array()) {
      cells.push_back(place.texts(field, cell, fault_in_device));
    } else {
      place.refuse(field, cell, "expected null, a device's name or a list of names");
    }
  }
  return cells;
}

Host parse_host(const Json& entry, std::string_view source, size_t rank, size_t ranks) {
  const std::string name = fmt::format("host {}", rank);
  if (!entry.is_object())
    PlaceInFile(std::string(source)).refuse(name, entry, R"(expected an object like {"ssh": "name"})");
  const PlaceInFile unnamed(fmt::format("{}: {}", source, name));
  Host host{unnamed.text("\"ssh\"", unnamed.required(entry, "ssh", "expected the name that ssh reaches it by"),
                         fault_in_ssh_target)};
  const PlaceInFile place(fmt::format("{}: {} ({})", source, name, host.ssh));
  host.ips = place.texts("\"ips\"", PlaceInFile::member(entry, "ips"), fault_in_ip);
  host.rdma = parse_rdma(place, PlaceInFile::member(entry, "rdma"), rank, ranks);
  return host;
}

}  // namespace

Hostfile parse_hostfile(std::string_view text, std::string_view source) {
  const Json root = parse_json(text, source);
  const PlaceInFile place{std::string(source)};
  const std::string expectation = fmt::format(R"(expected a list of 1 to {} hosts like {{"ssh": "name"}})", kMostHosts);
  const Json& hosts = root.is_object() ? place.required(root, "hosts", expectation) : root;
  if (!hosts.is_array() || hosts.empty() || hosts.size() > kMostHosts) place.refuse("\"hosts\"", hosts, expectation);

  Hostfile hostfile;
  if (const Json& backend = PlaceInFile::member(root, "backend"); !backend.is_null()) {
    hostfile.backend = place.text("\"backend\"", backend, fault_in_backend);
  }
  hostfile.envs = place.texts("\"envs\"", PlaceInFile::member(root, "envs"), fault_in_env);
  for (const Json& entry : hosts) {
    hostfile.hosts.push_back(parse_host(entry, source, hostfile.hosts.size(), hosts.size()));
  }
  return hostfile;
}

Hostfile read_hostfile(const std::filesystem::path& path) {
  return parse_hostfile(read_text_file(path), path.string());
}

std::string format_hostfile(const Hostfile& hostfile) {
  std::string text = fmt::format("{{\n  \"backend\": {},\n  \"envs\": {},\n  \"hosts\": [", dump_json(hostfile.backend),
                                 dump_json(hostfile.envs));
  for (const Host& host : hostfile.hosts) {
    Json rdma = Json::array();
    for (const auto& cell : host.rdma)
      rdma.push_back(cell.empty() ? Json() : cell.size() == 1 ? Json(cell[0]) : Json(cell));
    text += &host == hostfile.hosts.data() ? "\n    " : ",\n    ";
    text += dump_json({{"ssh", host.ssh}, {"ips", host.ips}, {"rdma", rdma}});
  }
  return text + "\n  ]\n}\n";
}

// A user's ssh settings may put the name into a shell command, so it is kept to what names are made of.
std::string_view fault_in_ssh_target(std::string_view target) {
  const bool is_plain =
      is_made_of(target, "._-@:%[]/+") && !target.starts_with('-') && target.find("@-") == std::string_view::npos;
  return is_plain ? "" : "expected a host's name or address, or user@name; ssh's options belong in ~/.ssh/config";
}

std::string_view fault_in_backend(std::string_view backend) {
  constexpr std::array<std::string_view, 6> kKnown = {"", "ring", "jaccl", "jaccl-ring", "mpi", "nccl"};
  return std::ranges::count(kKnown, backend) != 0 ? "" : "expected ring, jaccl, jaccl-ring, mpi or nccl";
}

std::string_view fault_in_env(std::string_view assignment) {
  const std::string_view name = assignment.substr(0, assignment.find('='));
  const bool is_valid = name != assignment && is_made_of(name, "_") && assignment.find('\0') == std::string_view::npos;
  return is_valid ? "" : "expected NAME=VALUE, with a name of letters, digits and underscores";
}

bool is_ip_address(std::string_view text) {
  const std::string address(text.substr(0, text.find(':') == std::string_view::npos ? text.size() : text.find('%')));
  in6_addr bytes{};
  return is_made_of(text, ".:%_-") &&
         (::inet_pton(AF_INET, address.c_str(), &bytes) == 1 || ::inet_pton(AF_INET6, address.c_str(), &bytes) == 1);
}

}  // namespace yoke
