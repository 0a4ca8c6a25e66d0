"""Real verbs, over the software RoCE devices of an emulated machine. One boot serves all the tests."""

import json
import shlex

import link_ranks
import pytest
from paths import YOKE
from rdma_guest import run_in_guest

from cli import json_of

pytestmark = pytest.mark.slow

CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "eos_token_id": None,
}
# The prompt's sums take several of UCX's fragments. Sampling makes the tokens vary.
FLAGS = ["--random-weights", "--precise", "-p", "Why is the sky blue? " * 15, "-m", "24", "--temp", "1", "--seed", "7"]
SUM_BYTES, PACKET_BYTES = 1 << 20, 1024

# Ranks that cannot share memory count as being on different machines.
SCRIPT = """
packets >packets.0
{generate} --model config.json --nodes 2 --threads 1 --tensor --transport rdma --json >reply.json
packets >packets.1
run_rank() {{
  {{
    until [[ -s rank.0 && -s rank.1 ]]; do sleep 0.1; done
    head -qn 1 rank.0 rank.1 | cut -d '"' -f 4
    until [[ $(wc -l <rank.$1) -gt 1 ]]; do sleep 0.1; done
    if [[ $1 == 0 ]]; then packets >packets.2; fi
    echo sum {sum_bytes} 0
  }} | unshare --ipc {link_rank} $1 2 auto rxe0 rxe1 >rank.$1
}}
run_rank 0 &
run_rank 1 &
wait
packets >packets.3
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    generate, link_rank = shlex.join([str(YOKE), "generate", *FLAGS]), shlex.quote(str(link_ranks.PROGRAM))
    run_in_guest(SCRIPT.format(generate=generate, link_rank=link_rank, sum_bytes=SUM_BYTES), folder)
    return folder


def packets_after(guest, mark):
    """What each device sent between one reading and the next."""
    before, after = (map(int, (guest / f"packets.{index}").read_text().split()) for index in (mark, mark + 1))
    return [end - start for start, end in zip(before, after, strict=True)]


def test_two_nodes_over_verbs_generate_the_tokens_of_one(guest):
    expected = json_of("generate", "--model", guest / "config.json", *FLAGS)
    assert len(set(expected["tokens"])) > 10
    assert json.loads((guest / "reply.json").read_text())["tokens"] == expected["tokens"]
    # Both ranks send twice in each layer for every token of the prompt.
    summed_bytes = 2 * 2 * CONFIG["num_hidden_layers"] * expected["prompt_tokens"] * CONFIG["hidden_size"] * 4
    assert packets_after(guest, 0)[0] > summed_bytes / 2 / PACKET_BYTES


def test_rdma_is_chosen_where_present_and_striped_over_both_devices(guest):
    for rank in range(2):
        _, report, result = map(json.loads, (guest / f"rank.{rank}").read_text().splitlines())
        assert "error" not in result
        assert (report["transport"], report["notices"]) == ("rdma", [])
    (link,) = report["links"]
    # Emulated devices differ by chance, so each is held to its measured share. Headers and acknowledgements add to it.
    rates = {cable["local_device"]: cable["bytes_per_s"] for cable in link["cables"]}
    late = [path["local_device"] for path in link["passed_over"] if "latency" in path["why_unused"]]
    assert sorted([*rates, *(device for device in late if "rxe" in device)]) == ["rxe0:1", "rxe1:1"]
    for device, packets in zip(["rxe0:1", "rxe1:1"], packets_after(guest, 2), strict=True):
        assert packets >= 0.7 * rates.get(device, 0) / sum(rates.values()) * 2 * SUM_BYTES / PACKET_BYTES
