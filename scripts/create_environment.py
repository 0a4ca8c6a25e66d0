"""Creates a conda environment with py-rattler, for machines that have no conda client."""

import argparse
import asyncio
import sys

import rattler


async def create(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", help="the folder to create")
    parser.add_argument("specs", nargs="+", help="packages, such as cmake=4.4.4")
    arguments = parser.parse_args()
    try:
        asyncio.run(create(arguments.prefix, arguments.specs))
    except Exception as error:  # py-rattler's exceptions share no narrower base class.
        sys.exit(f"error: cannot install packages from conda-forge: {error}")


if __name__ == "__main__":
    main()
