"""Steers the ranks of a bare Group across a test network. bench/link_rank.cpp lists their commands."""

import json
import select

from namespaces import HANG_GUARD_S
from paths import BUILD

PROGRAM = BUILD / "yoke_link_rank"


class LinkRanks:
    """Rank i runs on hosts[i]. Leaving the block closes the group, and expects the ranks to end."""

    def __init__(self, network, hosts=None, transport="auto", hints=None):
        hosts = hosts or range(network.size)
        self.everyone = range(len(hosts))
        self.processes = [
            network.start(host, PROGRAM, rank, len(hosts), transport, *(hints or {}).get(rank, []), stderr=None)
            for rank, host in enumerate(hosts)
        ]
        self.introductions = [self.hear(rank) for rank in self.everyone]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.stdin.close()
        for process in self.processes:
            process.wait(HANG_GUARD_S)

    def tell(self, rank, *words):
        print(*words, file=self.processes[rank].stdin, flush=True)

    def hear(self, rank):
        stream = self.processes[rank].stdout
        assert select.select([stream], [], [], HANG_GUARD_S)[0], f"rank {rank} is silent"
        return json.loads(stream.readline())

    def result(self, rank):
        answer = self.hear(rank)
        assert "error" not in answer, answer["error"]
        return answer

    def introduce(self, ranks=None):
        for rank in ranks or self.everyone:
            self.tell(rank, "\n".join(introduction["address"] for introduction in self.introductions))

    def connect(self):
        """Gives each rank's report of its links."""
        self.introduce()
        return [self.result(rank) for rank in self.everyone]

    def refusals(self):
        self.introduce()
        return [self.hear(rank)["error"] for rank in self.everyone]

    def together(self, *words):
        """Gives the seconds that the slowest rank reports."""
        for rank in self.everyone:
            self.tell(rank, *words)
        return max(self.result(rank)["seconds"] for rank in self.everyone)

    def sum(self, size, count=0):
        """Checks one all-sum of `size` bytes, and gives the median time of `count` more."""
        return self.together("sum", size, count)

    def send(self, sender, receiver, size):
        self.tell(sender, "send", receiver, size)
        self.tell(receiver, "receive", sender, size)
        self.result(sender)
        self.result(receiver)
