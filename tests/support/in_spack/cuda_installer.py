"""Run a runfile as an ordinary user, with the shared log in another place. Runs inside Spack."""

import json
import os
import sys
from pathlib import Path

import spack.error
import spack.repo

spack.repo.PATH.get_pkg_class("abci.cuda")
from spack_repo.abci.build_systems import cuda_installer  # noqa: E402


def outcome(request):
    log = cuda_installer.SHARED_LOG = Path(request["log"])
    if os.getuid() == 0:
        # The owner of a new file, as the recipe sees it, must be the user who runs it.
        os.geteuid = lambda: 1000
        real = Path.touch
        Path.touch = lambda path, **options: (real(path, **options), os.chown(path, 1000, -1))
        if log.exists():
            os.chown(log, 1001 if request["another_users"] else 1000, -1)
    else:
        os.geteuid = lambda: os.getuid() + request["another_users"]
    try:
        cuda_installer.run_installer(request["runfile"], ["--silent"], Path(request["stage"]))
    except spack.error.SpackError as error:
        return str(error)
    return "installed"


print("\n" + json.dumps({name: outcome(each) for name, each in json.loads(sys.argv[1]).items()}))
