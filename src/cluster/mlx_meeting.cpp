#include "cluster/mlx_meeting.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/ascii.h"
#include "base/environment.h"
#include "base/json.h"
#include "base/log.h"
#include "cluster/ask_every_rank.h"
#include "cluster/mlx_wiring.h"
#include "cluster/network/sockets.h"

namespace yoke {
namespace {

using Names = std::vector<std::string>;

constexpr bool kCanMeet = YOKE_HAS_MLX;
constexpr const char* kForcingVariable = "YOKE_MLX_EXCHANGE";

// This rank's row of the table in the file that `variable` names, or null. A launcher leaves a lone rank's blank.
Json listed_row(const char* variable, MlxOffer& offer) {
  const std::string path = setting({variable}), rank = setting({"MLX_RANK"});
  if (path.empty()) return {};
  const std::string text = read_text_file(path);
  if (trim_blanks(text).empty()) return {};
  const Json table = parse_json(text, path);
  const bool is_number = std::from_chars(rank.data(), rank.data() + rank.size(), offer.listed_rank).ec == std::errc();
  if (!is_number || !table.is_array() || offer.listed_rank >= table.size() || !table[offer.listed_rank].is_array()) {
    fail("{} has no list for the MLX_RANK '{}'", path, rank);
  }
  offer.listed_size = table.size();
  return table[offer.listed_rank];
}

void read_launchers_tables(MlxOffer& offer) {
  try {
    for (const Json& address : listed_row("MLX_HOSTFILE", offer)) offer.listed_addresses.push_back(address);
    for (const Json& cell : listed_row("MLX_IBV_DEVICES", offer)) {
      offer.listed_devices.push_back(cell.is_null()     ? Names()
                                     : cell.is_string() ? Names{cell.get<std::string>()}
                                                        : cell.get<Names>());
    }
  } catch (const std::exception& error) {
    fail("MLX_HOSTFILE or MLX_IBV_DEVICES is not as a launcher sets it: {}; unset them", error.what());
  }
  offer.is_listed_as_ring = std::getenv("MLX_JACCL_RING") != nullptr;
}

MlxOffer make_offer(bool is_mlx, Range team, const Group& group) {
  MlxOffer offer{.is_mlx = is_mlx, .team_size = team.size(), .forced = setting({kForcingVariable})};
  constexpr std::array<std::string_view, 5> kWays = {"", "group", "ring", "jaccl", "jaccl-ring"};
  if (std::ranges::count(kWays, offer.forced) == 0) {
    fail("{} is '{}'; expected jaccl, jaccl-ring, ring or group", kForcingVariable, offer.forced);
  }
  offer.links = group.links();
  if constexpr (kCanMeet) {
    offer.has_jaccl = is_mlx && mlx_has_jaccl();
    if (offer.has_jaccl) offer.rdma_devices = jaccl_device_names();
  }
  if (is_mlx) read_launchers_tables(offer);
  return offer;
}

// A free port. It stays bound, so that no other program is given it, but in a way that lets MLX bind it too.
Descriptor reserve_port(const std::string& host) {
  Descriptor socket(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{};
  address.sin_family = AF_INET;
  const int on = 1;
  if (inet_pton(AF_INET, host.c_str(), &address.sin_addr) != 1 ||
      bind(socket.number(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      setsockopt(socket.number(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on) != 0) {
    fail("cannot get a port on {} for MLX's ring: {}", host, system_error_text());
  }
  return socket;
}

class Meeting {
 public:
  Meeting(const MlxOffer& own, Group& group) : group_(group), offers_(ask_every_rank(group, own)) {
    const auto forcing = std::ranges::find_if(offers_, [](const MlxOffer& each) { return !each.forced.empty(); });
    if (forcing != offers_.end()) forced_ = forcing->forced;
  }

  MlxLink hold() {
    if (forced_ != "group" && passes("MLX's transports", [&] { require_mlx_layout(offers_); })) {
      if (open_jaccl_if_wired() || open_listed_ring() || open_found_ring()) return MlxLink::ring;
    }
    if (!forced_.empty() && forced_ != "group") fail("{} is {}, but {}", kForcingVariable, forced_, obstacle_);
    announce("yoke's own transport, at the price of an evaluation for each");
    return MlxLink::group;
  }

 private:
  void say(std::string_view sentence) const {
    if (group_.rank() == 0) log("node 0: {}", sentence);
  }

  void announce(std::string_view way) const {
    if (!share_a_machine(offers_)) say(fmt::format("MLX's exchanges run over {}", way));
  }

  // Whether `check` finds no obstacle to `what`. Nothing is said if that is empty.
  bool passes(std::string_view what, const auto& check) {
    try {
      check();
      return true;
    } catch (const PeerError&) {
      throw;
    } catch (const Error& error) {
      obstacle_ = error.what();
      const bool was_expected = !share_a_machine(offers_) || offers_[0].listed_size != 0;
      if (!what.empty() && forced_.empty() && was_expected) say(fmt::format("not using {}: {}", what, obstacle_));
      return false;
    }
  }

  bool open_jaccl_if_wired() {
    const MlxOffer& first = offers_[0];
    if (forced_ == "ring" || (forced_.empty() && !first.listed_addresses.empty())) return false;
    const bool prefers_ring = forced_.empty() ? first.is_listed_as_ring : forced_ == "jaccl-ring";
    const bool is_expected = !first.listed_devices.empty() || (first.has_jaccl && !share_a_machine(offers_));
    JacclWiring wiring;
    if (!passes(is_expected ? "jaccl" : "", [&] { wiring = wire_jaccl(offers_, prefers_ring); })) return false;
    if constexpr (kCanMeet) open_jaccl(group_, wiring.devices, wiring.is_ring);
    announce(wiring.is_ring ? fmt::format("jaccl-ring, on {} cable(s) a hop", wiring.devices[0][1].size()) : "jaccl");
    return true;
  }

  // On one machine free ports are better, since two runs would both have the launcher's.
  bool open_listed_ring() {
    if (forced_.starts_with("jaccl") || offers_[0].listed_addresses.empty() || share_a_machine(offers_)) return false;
    RingAddresses addresses;
    if (!passes("the hostfile's addresses", [&] { rehearse(addresses = listed_ring(offers_)); })) return false;
    open_ring(addresses);
    return true;
  }

  bool open_found_ring() {
    RingAddresses hosts;
    if (forced_.starts_with("jaccl") || !passes("MLX's ring", [&] { hosts = found_ring(offers_); })) return false;
    std::vector<Descriptor> ports;
    Names own;
    for (const std::string& host : hosts[group_.rank()]) {
      own.push_back(format_endpoint(own_end(ports.emplace_back(reserve_port(host)))));
    }
    open_ring(ask_every_rank(group_, own));
    return true;
  }

  void open_ring(const RingAddresses& addresses) {
    if constexpr (kCanMeet) open_mlx_ring(group_, addresses);
    Names rows;
    for (const Names& row : addresses) rows.push_back(fmt::to_string(fmt::join(row, " + ")));
    announce(fmt::format("its TCP ring, through {}", fmt::join(rows, ", ")));
  }

  // Makes the ring's connections and drops them, because MLX cannot try again once it has failed.
  void rehearse(const RingAddresses& addresses) {
    constexpr std::chrono::milliseconds kPatience{2000};
    std::vector<Descriptor> listeners;
    on_every_rank("listen on", addresses[group_.rank()],
                  [&](const Endpoint& endpoint) { listeners.push_back(listen_on(endpoint)); });
    on_every_rank("reach", addresses[(group_.rank() + 1) % group_.size()],
                  [&](const Endpoint& endpoint) { connect_to(endpoint, kPatience); });
    listeners.clear();
    ask_every_rank(group_, 0);  // Until all have closed theirs, MLX might call one of these listeners.
  }

  // If `act` fails for an address of any rank, all ranks throw.
  void on_every_rank(std::string_view verb, const Names& addresses, const auto& act) {
    const auto fails = [&](const std::string& address) {
      if (std::ranges::count(address, ':') != 1) return true;  // MLX knows only IPv4.
      try {
        act(parse_endpoint(address));
        return false;
      } catch (const Error&) {
        return true;
      }
    };
    const auto failed = std::ranges::find_if(addresses, fails);
    const Names failures = ask_every_rank(group_, failed == addresses.end() ? "" : *failed);
    for (size_t rank = 0; rank < failures.size(); ++rank) {
      if (!failures[rank].empty()) fail("node {} cannot {} {}", rank, verb, failures[rank]);
    }
  }

  Group& group_;
  std::vector<MlxOffer> offers_;
  std::string forced_, obstacle_;
};

}  // namespace

MlxLink meet_over_mlx(bool is_mlx, Range team, Group& group) {
  return group.size() == 1 ? MlxLink::group : Meeting(make_offer(is_mlx, team, group), group).hold();
}

}  // namespace yoke
