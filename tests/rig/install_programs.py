"""Installs programs from conda-forge where there is no micromamba. Takes a folder, then specs."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(folder: str, *specs: str) -> None:
    packages = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(packages, target_prefix=folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
