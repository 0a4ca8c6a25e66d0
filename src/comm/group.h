// The data plane: messages and collectives between ranks, on host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/range.h"
#include "comm/activity.h"
#include "comm/link_report.h"

namespace yoke {

class ExchangeLog;

enum class Transport : uint8_t { automatic, shm, tcp, rdma };
// From the name that --transport takes.
Transport parse_transport(const std::string& name);

struct GroupOptions {
  size_t rank = 0, size = 1;
  Transport transport = Transport::automatic;
  Seconds deadline{600};  // For any one wait.
  // Without this, ranks use only shared memory, 127.0.0.1 or, on demand, an RDMA device. All ranks give the same.
  bool spans_machines = false;
  // IPv4 addresses, interface names or RDMA device names of this rank, as from a hostfile, in any order. They decide
  // between paths that are about equally fast. One that this machine lacks gives a notice.
  std::vector<std::string> hints;
  // If set, a silence of not much more than this ends the joining, and so does a cable's loss of carrier any wait.
  std::optional<Seconds> fault_deadline;
};

// A peer failed or missed a deadline, or the group was cancelled. The group is unusable until it is reopened.
class PeerError : public Error {
 public:
  using Error::Error;
};

// Messages between two ranks arrive in order within a lane, and lanes do not wait for each other.
enum class Lane : uint8_t { activations, samples };

enum class SumPrecision : uint8_t { exact, bf16_when_large };

// One rank's end of a group. One thread at a time may use it, except where stated. A group of one opens no device.
//
// A collective runs over `team`, a range of ranks that includes this one. Its members call the same collectives in
// the same order, with the same sizes. Once their buffers have grown, no call allocates.
class Group {
 public:
  struct Request {
    uint32_t slot;
  };

  // Joining takes two moves: every rank publishes address(), and then calls connect() with all of them in rank order.
  // connect() returns when every rank has called it. An address holds the secret that admits a rank to the others'
  // probes, so it must travel over a private channel. It is a line of ASCII, which can be several KB long.
  explicit Group(const GroupOptions& options);
  ~Group();
  std::string address() const;
  void connect(const std::vector<std::string>& addresses);
  // Leaves the peers at once and becomes a new, unconnected group, so that references to it stay good. No other call
  // may run meanwhile.
  void reopen(const GroupOptions& options);

  size_t rank() const;
  size_t size() const;
  // What really carries this rank's data: "shm", "tcp", "rdma", a mix such as "shm+tcp", or "none" for a group of one.
  std::string transport_name() const;
  // After connect(): one for each other rank, in rank order.
  const std::vector<PeerLink>& links() const;
  // After connect(): sentences for the user, such as that an RDMA device was named but is absent.
  const std::vector<std::string>& notices() const;
  uint64_t bytes_sent() const;
  ExchangeLog& exchange_log();

  // The memory must stay valid until wait() returns or the group is destroyed. Both ends give the same size.
  // A send does not wait for its receive, but what exceeds the transport's buffers (about 2 MB) moves only while
  // both ends are in some wait or collective.
  Request start_send(size_t peer, Lane lane, std::span<const std::byte> bytes);
  Request start_receive(size_t peer, Lane lane, std::span<std::byte> bytes);
  void wait(Request request);

  // Replaces `values` by their sum over the team. Every member ends with the same bits.
  void all_sum(Range team, std::span<float> values, SumPrecision precision);
  // `bytes` holds one piece for each member, member i's from offsets[i] to offsets[i + 1]. Each fills in its own
  // beforehand, and has all of them afterwards.
  void all_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets);

  // The same two, left under way while the caller computes. Their memory must stay valid until finish(), with which
  // any later collective also begins. Members need not agree on which form they call.
  void start_all_sum(Range team, std::span<float> values, SumPrecision precision);
  void start_all_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets);
  // Moves the data of the collective that is under way, if any, without waiting. Call it about every millisecond.
  void advance();
  void finish();

  // Ranks that make their back ends first tell each other about themselves, in gathers. One that keeps its back end
  // for a new group of the same ranks says the same again.
  struct Gather {
    Range team;
    std::vector<std::byte> bytes;
    std::vector<size_t> offsets;
  };
  // Until this is called with null.
  void note_gathers_in(std::vector<Gather>* gathers);

  // These two are safe from any thread. The first makes the current wait and every later one throw.
  void cancel();
  GroupActivity activity() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace yoke
