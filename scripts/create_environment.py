"""Creates a conda environment with py-rattler, for machines that have no conda client."""

import argparse
import asyncio
import sys

import rattler


async def create(prefix: str, specs: list[str], platform: str | None) -> None:
    platforms = [platform, "noarch"] if platform else None
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, platforms=platforms, virtual_packages=virtual_packages)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", help="the folder to create")
    parser.add_argument("specs", nargs="+", help="packages, such as cmake=4.4.4")
    parser.add_argument("--platform", help="another than this machine's, such as linux-aarch64")
    arguments = parser.parse_args()
    try:
        asyncio.run(create(arguments.prefix, arguments.specs, arguments.platform))
    except Exception as error:  # py-rattler's exceptions share no narrower base class.
        sys.exit(f"error: cannot install packages from conda-forge: {error}")


if __name__ == "__main__":
    main()
