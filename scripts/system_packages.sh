#!/usr/bin/env bash
# Installs, as root, the system's programs that the tests of clusters and of the web page need. Those tests skip
# themselves without them.
set -euo pipefail

packages=(chromium-headless-shell fonts-dejavu-core iproute2 openssh-client openssh-server)
case "$*" in
  "") ;;
  # The guest that has RDMA devices, and GoogleTest's source for the builds with other toolchains.
  --full) packages+=(busybox-static cpio kmod qemu-system-x86 googletest) ;;
  *)
    echo "usage: scripts/system_packages.sh [--full]" >&2
    exit 2
    ;;
esac

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get. Install its equivalents of: ${packages[*]}" >&2
  exit 0
fi
missing=()
for package in "${packages[@]}"; do
  if [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
    missing+=("$package")
  fi
done
if ((${#missing[@]} == 0)); then exit 0; fi

# The tests start their own sshd inside a namespace, so installing one must not open this machine to logins.
if [[ " ${missing[*]} " == *" openssh-server "* ]]; then
  mkdir -p /etc/ssh
  touch /etc/ssh/sshd_not_to_be_run
  echo "Installing sshd for the tests. Its service stays off until you remove /etc/ssh/sshd_not_to_be_run." >&2
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}"
