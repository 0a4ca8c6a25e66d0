"""The benchmark's energy: from a real GPU, and from sensors that the tests play. It needs only pytest."""

import contextlib
import csv
import ctypes
import json
import os
import subprocess
import threading
import time

import pytest
from paths import YOKE

TOLERANCE = 0.05
HANG_GUARD_S = 120
CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 256,
    "intermediate_size": 4096,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "max_position_embeddings": 1 << 20,
}


def command_of(*flags):
    return [str(word) for word in (YOKE, "benchmark", "--random-weights", "-n", 1, *flags)]


def watch_one_trial(folder, read_joules, *flags):
    """The CSV's rows, and what `read_joules` gave at the lines that are printed before and after the trial."""
    path = folder / "results.csv"
    with subprocess.Popen(command_of(*flags, "--csv", path), stdout=subprocess.PIPE, text=True) as process:
        readings = [read_joules() for line in process.stdout if line.startswith(("Timing with", "Trial 1:"))]
    assert process.returncode == 0
    with path.open(newline="") as file:
        return list(csv.DictReader(file)), *readings


@pytest.fixture
def gpu_counters():
    """Gives the joules that each GPU has used, by its UUID, straight from NVML."""
    if "cuda (NVIDIA" not in subprocess.run([YOKE, "--version"], capture_output=True, text=True, check=True).stdout:
        pytest.skip("there is no GPU")
    nvml, count, devices = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint(), {}
    assert nvml.nvmlInit_v2() == 0 and nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0
    for index in range(count.value):
        device, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(96)
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)) == 0:
            assert nvml.nvmlDeviceGetUUID(device, uuid, len(uuid)) == 0
            devices[uuid.value.decode()] = device

    def read(device):
        millijoules = ctypes.c_ulonglong()
        if nvml.nvmlDeviceGetTotalEnergyConsumption(device, ctypes.byref(millijoules)) != 0:
            pytest.skip("this GPU has no energy counter")
        return millijoules.value / 1e3

    return lambda: {uuid: read(device) for uuid, device in devices.items()}


def test_a_gpus_energy_agrees_with_nvml(gpu_counters, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("YOKE_SYSFS", str(tmp_path))  # Hides the processors' sensors.
    sizes = ["-p", 8192, "-g", 1200, "-b", 8]
    (run, node), before, after = watch_one_trial(
        tmp_path, gpu_counters, "--model", "qwen3-0.6b", "--device", "cuda", *sizes
    )
    assert run["sensors"].startswith("NVML "), run["notes"]
    uuid = run["sensors"].removeprefix("NVML ")
    joules, counted = float(run["joules"]), after[uuid] - before[uuid]
    with capsys.disabled():
        print(f"\n{node['device']}: yoke {joules:.1f} J, NVML's counter {counted:.1f} J, ratio {joules / counted:.4f}")
        names = ["total_s", "ttft_s", "peak_watts", "prefill_joules_per_token", "decode_joules_per_token"]
        print({name: run[name] for name in names} | {"device_memory_gb": node["device_memory_gb"]})
    assert joules == pytest.approx(counted, rel=TOLERANCE)
    assert float(run["peak_watts"]) >= 0.99 * joules / float(run["total_s"])
    assert float(node["device_memory_gb"]) * 1e9 > int(node["weight_bytes"]) + int(node["cache_bytes"])


@contextlib.contextmanager
def played_package(sysfs, watts, wrap_s=1):
    """A RAPL package of constant power."""
    zone, wrap_uj = sysfs / "class/powercap/intel-rapl:0", watts * wrap_s * 10**6
    zone.mkdir(parents=True)
    (zone / "name").write_text("package-0\n")
    (zone / "max_energy_range_uj").write_text(f"{wrap_uj}\n")
    ending = threading.Event()

    def update():
        (zone / "next").write_text(f"{round(time.monotonic() * watts * 1e6) % wrap_uj}\n")
        os.replace(zone / "next", zone / "energy_uj")

    def play():
        while not ending.wait(0.002):
            update()

    update()
    player = threading.Thread(target=play)
    player.start()
    try:
        yield
    finally:
        ending.set()
        player.join()


@pytest.fixture
def benchmark(tmp_path, monkeypatch):
    """Runs a tiny model on a machine whose sensors are those under `tmp_path`."""
    monkeypatch.setenv("YOKE_SYSFS", str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))

    def run(*flags):
        command = command_of("--model", tmp_path / "config.json", "--device", "cpu", "--threads", 1, "--json", *flags)
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=HANG_GUARD_S).stdout)

    return run


@pytest.mark.full_speed
def test_a_shared_sensor_counts_once_through_its_wraps(benchmark, tmp_path):
    watts, prompt, reply, price = 80, 4000, 700, 0.25
    with played_package(tmp_path, watts):
        result = benchmark("-p", prompt, "-g", reply, "--nodes", 2, "--tensor", "--price", price)
    sensor = {"name": "powercap intel-rapl:0 (package-0)", "covers": "a processor package", "ranks": [0, 1]}
    phases = {"prefill": (result["ttft_s"], prompt), "decode": (result["total_s"] - result["ttft_s"], reply - 1)}
    for part in [result, *result["nodes"]]:
        assert part["sensors"] == [sensor]
        assert part["joules"] == pytest.approx(watts * result["total_s"], rel=0.1)
        assert 0.9 * watts < part["peak_watts"] < 1.5 * watts
        assert part["prefill"]["joules"] + part["decode"]["joules"] == pytest.approx(part["joules"])
        for name, (seconds, tokens) in phases.items():
            assert part[name]["joules_per_token"] == pytest.approx(watts * seconds / tokens, rel=0.2)
            kwh = part[name]["joules"] / tokens * 1e6 / 3.6e6
            assert part[name]["cost_per_million_tokens"] == pytest.approx(kwh * price)


def test_a_phase_that_is_too_short_for_the_sensor_is_not_guessed(benchmark, tmp_path):
    with played_package(tmp_path, 80):
        result = benchmark("-p", 1, "-g", 600)
    assert result["prefill"]["joules"] is None and result["decode"]["joules"] > 0
    assert result["decode"]["cost_per_million_tokens"] is None
    assert "The prefill is too short for the sensor to measure its energy; raise -p." in result["notes"]


@pytest.mark.parametrize("has_stuck_sensor", [False, True])
def test_without_a_working_sensor_it_says_so(benchmark, tmp_path, has_stuck_sensor):
    if has_stuck_sensor:
        with played_package(tmp_path, 80):
            pass
    result = benchmark("-p", 4, "-g", 4, "--price", 0.3)
    assert (result["joules"], result["peak_watts"], result["sensors"]) == (None, None, [])
    assert set(result["decode"].values()) == {None}
    notes = " ".join(result["notes"])
    assert "no sensor can be read" in notes and ("(package-0) did not move" in notes) == has_stuck_sensor
