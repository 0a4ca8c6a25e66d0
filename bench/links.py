"""Measures all-sums between network namespaces, beside a plain socket and Open MPI. It needs root."""

import argparse
import os
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness import ROOT, shared_with_tests

namespaces, link_ranks = shared_with_tests("namespaces"), shared_with_tests("link_ranks")

MPI = ROOT / ".deps" / "test"
SMALL_BYTES, LARGE_BYTES = 16 << 10, 16 << 20
SMALL_COUNT, SMALL_ROUNDS, LARGE_COUNT, LARGE_MPI_COUNT = 1000, 201, 5, 3
CABLE_MBIT, MANAGEMENT_MBIT = 250, 20
SMALL_TARGET, LARGE_TARGET = 1.25, 1.8

# Stands in for ssh. Open MPI tells machines apart by their names.
AGENT = """#!/bin/sh
host=$1
shift
exec {ip} netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"""


def processor_of(rank: int) -> int:
    processors = sorted(os.sched_getaffinity(0))
    return processors[rank % len(processors)]


def avoid_bbr(network: Any) -> None:
    """yoke's sockets leave BBR by themselves, and Open MPI's should not be slower for the want of that."""
    settings = Path("/proc/sys/net/ipv4")
    if not (settings / "tcp_congestion_control").read_text().startswith("bbr"):
        return
    choice = "cubic" if "cubic" in (settings / "tcp_available_congestion_control").read_text().split() else "reno"
    for cable in network.cables:
        for host, peer in (cable.hosts, reversed(cable.hosts)):
            network.ip(host, f"route replace {cable.address(peer)} dev {cable.device(host)} congctl {choice}")


class OpenMpi:
    def __init__(self, folder: Path) -> None:
        self.program, self.agent = folder / "mpi_all_sum", folder / "agent"
        library = [f"-I{MPI}/include", f"-L{MPI}/lib", f"-Wl,-rpath,{MPI}/lib", "-lmpi", "-Wl,--allow-shlib-undefined"]
        subprocess.run(["cc", "-O2", "-o", self.program, ROOT / "bench" / "mpi_all_sum.c", *library], check=True)
        self.agent.write_text(AGENT.format(ip=shlex.quote(namespaces.IP)))
        self.agent.chmod(0o755)

    def sum(self, network: Any, size: int, count: int) -> float:
        """The better of its default, which is often twice as slow, and the algorithm that suits the size."""
        avoid_bbr(network)
        suited = "recursive_doubling" if size == SMALL_BYTES else "ring"
        return min(self.time(network, size, count, algorithm) for algorithm in (None, suited))

    def time(self, network: Any, size: int, count: int, algorithm: str | None) -> float:
        """Over its own TCP transport, which is quicker here than its UCX one, and on the cables only."""
        command = [MPI / "bin/mpirun", "--allow-run-as-root", "--bind-to", "none"]
        command += ["--prtemca", "plm_ssh_agent", self.agent, "--prtemca", "plm_ssh_no_tree_spawn", "1"]
        command += ["--prtemca", "prte_if_include", namespaces.MANAGEMENT_DEVICE]
        command += ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self"]
        if algorithm is not None:
            command += ["--mca", "coll", "^han", "--mca", "coll_tuned_use_dynamic_rules", "1"]
            command += ["--mca", "coll_tuned_allreduce_algorithm", algorithm]
        command += ["--mca", "btl_tcp_if_exclude", f"lo,{namespaces.MANAGEMENT_DEVICE}"]
        command += ["--mca", "mpi_yield_when_idle", str(int(network.size > len(os.sched_getaffinity(0))))]
        for rank in range(network.size):
            command += [":"] if rank else []
            command += ["-n", "1", "--host", network.name(rank), "taskset", "-c", str(processor_of(rank))]
            command += [self.program, str(size), str(count)]
        done = network.run(0, *command)
        if done.returncode != 0:
            raise SystemExit(f"mpirun failed:\n{done.stderr}")
        return float(done.stdout)


def pinned_ranks(network: Any) -> Any:
    ranks = link_ranks.LinkRanks(network)
    ranks.connect()
    for rank, process in enumerate(ranks.processes):
        os.sched_setaffinity(process.pid, {processor_of(rank)})
    return ranks


def verdict(target: float, is_met: bool) -> str:
    return f"{target:.2f}{'' if is_met else ' MISSED'}"


def print_small(mpi: OpenMpi) -> None:
    """The plain socket and the Group take turns in the same two processes, because this machine's speed drifts."""
    with namespaces.Network(2, cables=2, management_mbit=MANAGEMENT_MBIT) as network:
        with pinned_ranks(network) as ranks:
            address = network.cables[0].address(0)
            ranks.tell(0, "listen", address)
            ranks.tell(1, "dial", address, ranks.result(0)["port"])
            ranks.result(1)
            rounds = [
                (ranks.together("raw", SMALL_BYTES, SMALL_COUNT), ranks.sum(SMALL_BYTES, SMALL_COUNT))
                for _ in range(SMALL_ROUNDS)
            ]
        peer = mpi.sum(network, SMALL_BYTES, SMALL_COUNT * 10)
    raw, ours = (statistics.median(times) for times in zip(*rounds, strict=True))
    low, ratio, high = statistics.quantiles(group / plain for plain, group in rounds)
    print("| 16 KB all-sum, 2 nodes | Plain socket, us | yoke, us | Ratio (quartiles) | At most | Open MPI, us |")
    print("|---|---|---|---|---|---|")
    print(
        f"| Two uncapped cables | {raw * 1e6:.1f} | {ours * 1e6:.1f} | {ratio:.2f} ({low:.2f} to {high:.2f}) "
        f"| {verdict(SMALL_TARGET, ratio <= SMALL_TARGET)} | {peer * 1e6:.1f} |"
    )


def time_large(mpi: OpenMpi, size: int, cables: int) -> tuple[float, float, float]:
    """yoke's seconds, the share of its bytes on the first cable of each pair, and Open MPI's seconds."""
    with namespaces.Network(size, cables=cables, rate_mbit=CABLE_MBIT, management_mbit=MANAGEMENT_MBIT) as network:
        with pinned_ranks(network) as ranks:
            before = {cable: cable.sent_bytes() for cable in network.cables}
            ours = ranks.sum(LARGE_BYTES, LARGE_COUNT)
            carried = {cable: cable.sent_bytes() - start for cable, start in before.items()}
        share = sum(count for cable, count in carried.items() if cable.index == 0) / sum(carried.values())
        return ours, share, mpi.sum(network, LARGE_BYTES, LARGE_MPI_COUNT)


def print_large(mpi: OpenMpi) -> None:
    print(
        f"| 16 MB all-sum, {CABLE_MBIT} Mbit/s cables | One cable, ms | Two, ms | Speed-up | At least "
        "| Bytes on each | Open MPI, one, ms | Two, ms |\n|---|---|---|---|---|---|---|---|"
    )
    for size in (2, 4):
        (one, _, peer_one), (two, share, peer_two) = (time_large(mpi, size, cables) for cables in (1, 2))
        print(
            f"| {size} nodes | {one * 1e3:.0f} | {two * 1e3:.0f} | {one / two:.2f} "
            f"| {verdict(LARGE_TARGET, one / two >= LARGE_TARGET)} | {share:.0%}, {1 - share:.0%} "
            f"| {peer_one * 1e3:.0f} | {peer_two * 1e3:.0f} |"
        )


def print_tables(only: str | None = None) -> None:
    if reason := namespaces.why_unavailable():
        print(f"The links were not measured: {reason}.")
        return
    with tempfile.TemporaryDirectory() as folder:
        mpi = OpenMpi(Path(folder))
        print("All-sums in FP32 over TCP between network namespaces; medians")
        for name, print_table in (("small", print_small), ("large", print_large)):
            if only in (None, name):
                print()
                print_table(mpi)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["small", "large"])
    print_tables(parser.parse_args().only)
