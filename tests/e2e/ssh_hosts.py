"""A real sshd on each host of a Network, with keys and settings of its own."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from namespaces import SEARCH_PATH, checked

SSH, SSHD = (shutil.which(name, path=SEARCH_PATH) for name in ("ssh", "sshd"))


class SshHosts:
    """Host i is `hosti` to an ssh that is started with `environment`. Only the hosts in `holders` see `private`."""

    def __init__(self, network, folder, private=None, holders=(0,)):
        if not (SSH and SSHD):
            pytest.skip("needs ssh and sshd; run scripts/system_packages.sh")
        self.network, self.folder = network, folder
        Path("/run/sshd").mkdir(exist_ok=True)
        for name in ("host_key", "user_key"):
            checked("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
        (folder / "known_hosts").write_text("* " + (folder / "host_key.pub").read_text())
        settings = [
            f"Host host{host}\n  HostName {network.management_address(host)}" for host in range(network.size)
        ] + [f"Host *\n  IdentityFile {folder}/user_key\n  UserKnownHostsFile {folder}/known_hosts\n"]
        (folder / "ssh_config").write_text("\n".join(settings))

        wrapper = folder / "bin" / "ssh"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {SSH} -F {shlex.quote(str(folder / "ssh_config"))} "$@"\n')
        wrapper.chmod(0o755)
        self.environment = os.environ | {"PATH": f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"}

        self.servers = [self._serve(host, None if host in holders else private) for host in range(network.size)]
        for server in self.servers:
            line = server.stderr.readline()
            assert "Server listening" in line, line

    def cache(self, host):
        return self.folder / f"cache{host}"

    def guests(self, host):
        """The processes on a host besides its sshd."""
        return set(self.network.process_ids(host)) - {self.servers[host].pid}

    def _serve(self, host, hidden):
        settings = {
            "ListenAddress": self.network.management_address(host),
            "HostKey": self.folder / "host_key",
            "AuthorizedKeysFile": self.folder / "user_key.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
            "SetEnv": f"XDG_CACHE_HOME={self.cache(host)} HF_HOME={self.cache(host)}",
        }
        command = [SSHD, "-D", "-e", "-f", os.devnull, *(f"-o{name} {value}" for name, value in settings.items())]
        if hidden:  # The mount is private to this process and its children.
            command = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden, *command]
        return self.network.start(host, *command)
