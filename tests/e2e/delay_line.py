"""delay_line.py SECONDS DEVICE DEVICE: makes two devices, and hands each one's frames to the other after a delay.

It does the job of tc's netem, which not every kernel has.
"""

import collections
import contextlib
import fcntl
import os
import select
import struct
import sys
import time

TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


def open_tap(name):
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
    return tap


def main():
    delay, taps = float(sys.argv[1]), [open_tap(name) for name in sys.argv[2:]]
    print("ready", flush=True)
    frames = collections.deque()
    while True:
        for tap in select.select(taps, [], [], max(frames[0][0] - time.monotonic(), 0) if frames else None)[0]:
            frames.append((time.monotonic() + delay, sum(taps) - tap, os.read(tap, 1 << 17)))
        while frames and frames[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # The other device may still be down.
                os.write(*frames.popleft()[1:])


if __name__ == "__main__":
    main()
