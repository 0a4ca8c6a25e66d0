// The crews that a process finds in its environment.
//
// Ranks under mpirun or srun meet in a folder that they share and that only their user can enter:
//
//   invitation   rank 0's key and addresses, with a count that goes up while it waits. A file that a killed job left
//                behind never changes, and so is never believed.
//   RANK         a node's port and addresses.
//
// Rank 0 removes the folder when it ends, which dismisses any node that it never called.
#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <fstream>

#include "base/environment.h"
#include "base/log.h"
#include "cluster/digest.h"
#include "cluster/launch/contact.h"
#include "cluster/launch/crew.h"
#include "cluster/launch/session.h"
#include "cluster/network/key.h"
#include "cluster/shipping/shipping.h"

namespace yoke {
namespace launch {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr uint32_t kCrewVersion = 1;
constexpr std::chrono::seconds kTimeToMeet = 120s;
constexpr std::chrono::milliseconds kPeriod = 50ms;
constexpr const char* kAdvice =
    "ranks under mpirun or srun meet in a folder that all machines share, so set YOKE_RENDEZVOUS to one, or use "
    "`yoke launch`";

struct Place {
  size_t rank = 0, size = 1;
  const char* size_variable = "";
};

size_t number_in_variable(const char* variable) {
  const std::string text = setting({variable});
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) fail("{} is '{}'; expected a number", variable, text);
  return number;
}

// Slurm's come last, since mpirun may run inside its allocation. A batch script has SLURM_PROCID too, but no step.
Place place_in_job() {
  constexpr size_t kMostRanks = 256;
  for (const auto& [rank, size] : {std::pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
                                   {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
                                   {"PMI_RANK", "PMI_SIZE"},
                                   {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    if (setting({rank}).empty() || setting({size}).empty()) continue;
    const Place place{number_in_variable(rank), number_in_variable(size), size};
    if (place.rank >= place.size || place.size > kMostRanks) {
      fail("{} is {} and {} is {}; expected a rank below a size of at most {}", rank, place.rank, size, place.size,
           kMostRanks);
    }
    return place;
  }
  return {};
}

fs::path meeting_folder() {
  std::vector<std::string> names;
  for (const char* variable : {"YOKE_JOB", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_JOBID", "PMI_KVSNAME",
                               "I_MPI_HYDRA_UUID", "SLURM_JOB_ID", "PBS_JOBID"}) {
    names.push_back(setting({variable}));
  }
  // Under mpirun, only the machines that it reached through srun have a step.
  if (setting({"OMPI_COMM_WORLD_RANK"}).empty()) names.push_back(setting({"SLURM_STEP_ID"}));
  const fs::path named = setting({"YOKE_RENDEZVOUS"});
  return (named.empty() ? default_cache_folder() / "jobs" : named) / ("job-" + to_hex(digest_of(names)).substr(0, 16));
}

struct Note {
  std::string key;
  Machine machine;
  uint16_t port = 0;
  uint64_t count = 0;

  void fields(auto& visit) { visit(key, machine, port, count); }
};

void write_note(const fs::path& path, const Note& note) {
  OutputFile file(path);
  file.write(to_wire(kCrewVersion, note));
  file.commit();
}

std::optional<Note> read_note(const fs::path& path) {
  // Opening the folder also makes NFS look at it afresh.
  const Descriptor folder(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status{};
  if (::fstat(folder.number(), &status) != 0 || status.st_uid != ::geteuid()) return std::nullopt;
  std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  wire::Reader reader(bytes);
  uint32_t version = 0;
  reader(version);
  if (version != kCrewVersion)
    fail("{} was written by another version of yoke; run the same one everywhere", path.string());
  Note note;
  reader(note);
  return note;
}

class JobCrew final : public Crew {
 public:
  JobCrew() = default;
  JobCrew(const JobCrew&) = delete;
  JobCrew& operator=(const JobCrew&) = delete;
  ~JobCrew() override {
    std::error_code ignored;
    if (!folder_.empty()) fs::remove_all(folder_, ignored);
  }

  const Roster& roster() const override { return roster_; }

  void read_roster(int descriptor) {
    const Descriptor pipe(descriptor);
    const std::string bytes = read_to_end(pipe.number(), "the launcher's list of nodes");
    wire::Reader{bytes}(roster_);
  }

  void gather(size_t ranks) {
    make_folder();
    Note invitation{random_hexadecimal(ClusterKey::kLeastCharacters), Machine::here()};
    roster_.key = invitation.key;
    const auto deadline = Clock::now() + kTimeToMeet;
    for (size_t rank = 1; rank < ranks;) {
      const fs::path path = folder_ / std::to_string(rank);
      if (const std::optional<Note> note = read_note(path); note && note->key == roster_.key) {
        roster_.nodes.push_back({note->machine.name, addresses_of(note->machine, invitation.machine, {}), note->port});
        fs::remove(path);
        ++rank;
        continue;
      }
      if (Clock::now() > deadline) fail("rank {} did not come to {}; {}", rank, folder_.string(), kAdvice);
      ++invitation.count;
      write_note(folder_ / "invitation", invitation);
      std::this_thread::sleep_for(kPeriod);
    }
    fs::remove(folder_ / "invitation");
  }

 private:
  void make_folder() {
    const fs::path folder = meeting_folder();
    std::error_code ignored;
    fs::create_directories(folder.parent_path(), ignored);
    fs::remove_all(folder, ignored);
    if (::mkdir(folder.c_str(), S_IRWXU) != 0)
      fail("cannot make {}: {}; {}", folder.string(), system_error_text(), kAdvice);
    folder_ = folder;
  }

  fs::path folder_;
  Roster roster_;
};

Note await_invitation(const fs::path& folder) {
  std::optional<Note> earlier;
  for (const auto deadline = Clock::now() + kTimeToMeet; Clock::now() < deadline;
       std::this_thread::sleep_for(kPeriod)) {
    std::optional<Note> note = read_note(folder / "invitation");
    if (note && earlier && note->key == earlier->key && note->count != earlier->count) return *note;
    earlier = std::move(note);
  }
  fail("rank 0 did not come to {}; {}", folder.string(), kAdvice);
}

// A script's next command makes the folder again at once, but invites with another key.
bool has_rank_0_gone(const fs::path& folder, const std::string& key) {
  if (std::error_code error; !fs::exists(folder, error) && !error) return true;
  const std::optional<Note> invitation = read_note(folder / "invitation");
  return invitation && invitation->key != key;
}

int serve_as_node(size_t rank) {
  const fs::path folder = meeting_folder();
  const Note invitation = await_invitation(folder);
  const Machine here = Machine::here();
  Session node(fmt::format("rank {} ({})", rank, here.name), "", "");
  node.start_node(node_job(invitation.machine, here, 0, own_arguments()), invitation.key);
  std::optional<uint16_t> port;
  while (!(port = node.node_port())) std::this_thread::sleep_for(5ms);
  write_note(folder / std::to_string(rank), {invitation.key, here, *port});
  while (!node.status() && !has_rank_0_gone(folder, invitation.key)) std::this_thread::sleep_for(4 * kPeriod);
  return node.status().value_or(0);
}

}  // namespace
}  // namespace launch

std::unique_ptr<Crew> crew_from_environment() {
  using namespace launch;
  auto crew = std::make_unique<JobCrew>();
  if (!setting({kRosterVariable}).empty()) {
    crew->read_roster(static_cast<int>(number_in_variable(kRosterVariable)));
    ::unsetenv(kRosterVariable);
    return crew;
  }
  const Place place = place_in_job();
  if (place.size == 1) return nullptr;
  if (place.rank != 0) std::exit(serve_as_node(place.rank));
  log("Gathering {} ranks, as {} says", place.size, place.size_variable);
  crew->gather(place.size);
  return crew;
}

}  // namespace yoke
