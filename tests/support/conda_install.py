"""Make a conda-forge environment without a conda program: conda_install.py PREFIX CACHE SPEC..."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix, cache, *specs):
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=cache, show_progress=False, execute_link_scripts=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
