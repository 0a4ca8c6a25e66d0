"""Runs a shell script in an emulated machine that has two software RoCE devices, rxe0 and rxe1, and no way out.

The guest boots Debian's kernel and sees this machine's files read-only, apart from one folder.
"""

import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from namespaces import SEARCH_PATH, checked
from paths import ROOT

HANG_GUARD_S = 600
KERNEL = ROOT / ".deps" / "guest"
PROGRAMS = ["qemu-system-x86_64", "busybox", "cpio", "depmod", "modprobe", "ip", "rdma", "apt-get"]
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "veth", "crc32_generic", "rdma_rxe"]

INIT = """#!/busybox sh
for module in {modules}; do /busybox insmod /$module; done
mount="/busybox mount"
/busybox mkdir /host
$mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro root /host
$mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 folder /host{folder}
$mount -t proc proc /host/proc
$mount -t sysfs sysfs /host/sys
$mount -t devtmpfs devtmpfs /host/dev
/busybox chroot /host /bin/bash {folder}/guest.sh
/busybox poweroff -f
"""

PROLOGUE = """set -e
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
cd "$(dirname "$0")"
export HOME=$PWD
ulimit -l unlimited
ip link set lo up
for i in 0 1; do
  ip link add cable$i type veth peer name far$i
  ip address add 10.1.$i.1/24 dev cable$i
  ip link set far$i up
  ip link set cable$i up
  rdma link add rxe$i type rxe netdev cable$i
done
until [[ $(rdma link | grep -c ACTIVE) == 2 ]]; do sleep 0.1; done
packets() { cat /sys/class/infiniband/rxe{0,1}/ports/1/hw_counters/sent_pkts; }
"""


def find(program):
    return shutil.which(program, path=SEARCH_PATH)


def fetch_kernel():
    """Unpacks the package, since installing it would change how this machine boots."""
    listing = subprocess.run(["apt-cache", "depends", "linux-image-amd64"], capture_output=True, text=True).stdout
    if not (package := re.search(r"Depends: (linux-image-\S+)", listing)):
        pytest.skip("apt does not know Debian's linux-image-amd64")
    with tempfile.TemporaryDirectory(dir=KERNEL.parent) as scratch:
        subprocess.run(["apt-get", "download", "-qq", package[1]], cwd=scratch, check=True)
        tree = Path(scratch) / "tree"
        checked("dpkg-deb", "--extract", next(Path(scratch).glob("*.deb")), tree)
        if not (tree / "lib").exists():
            (tree / "lib").symlink_to("usr/lib")
        checked(find("depmod"), "--basedir", tree, next((tree / "lib/modules").iterdir()).name)
        tree.rename(KERNEL)


def write_initramfs(path, version, folder):
    with tempfile.TemporaryDirectory() as scratch:
        plan = checked(find("modprobe"), "-d", KERNEL, "-S", version, "--show-depends", "--all", *MODULES)
        files = [Path(name) for name in dict.fromkeys(re.findall(r"^insmod (.*\.ko\S*)", plan, re.MULTILINE))]
        for file in [*files, find("busybox")]:
            shutil.copy(file, scratch)
        init = Path(scratch) / "init"
        init.write_text(INIT.format(modules=" ".join(file.name for file in files), folder=shlex.quote(str(folder))))
        init.chmod(0o755)
        names = "\n".join(file.name for file in Path(scratch).iterdir())
        checked("cpio", "--create", "--format=newc", "--directory", scratch, "--file", path, stdin=names)


def run_in_guest(script, folder):
    """The script starts in `folder`, the only one that it can write to. `packets` prints each device's counter."""
    if platform.machine() != "x86_64":
        pytest.skip("the guest runs this machine's programs on an x86-64 kernel")
    if missing := [program for program in PROGRAMS if not find(program)]:
        pytest.skip(f"{missing} not found; run scripts/system_packages.sh --full")
    if not KERNEL.exists():
        fetch_kernel()
    image = next(KERNEL.glob("boot/vmlinuz-*"))
    write_initramfs(folder / "initramfs", image.name.removeprefix("vmlinuz-"), folder)
    (folder / "guest.sh").write_text(f"{PROLOGUE}{script}\ntouch finished\n")

    command = [find("qemu-system-x86_64"), "-accel", "tcg,thread=multi", "-cpu", "max", "-smp", "2", "-m", "2G"]
    command += ["-nic", "none", "-nographic", "-no-reboot", "-kernel", image, "-initrd", folder / "initramfs"]
    command += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]
    command += ["-virtfs", "local,path=/,mount_tag=root,security_model=none,multidevs=remap,readonly=on"]
    command += ["-virtfs", f"local,path={folder},mount_tag=folder,security_model=none"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=HANG_GUARD_S)
    assert (folder / "finished").exists(), (done.stdout + done.stderr).decode(errors="replace")
