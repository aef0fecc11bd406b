"""Solve the specs that an environment's lock lacks, and print what they would build and reuse.

Unlike `spack concretize`, it never forces a new solve and leaves the views alone.
"""

import json
import sys

import spack.environment
import spack.store

environment = spack.environment.Environment(sys.argv[1])
spack.environment.activate(environment)
pending = [concrete for _, concrete in environment.concretize(force=False)]
environment.update_lockfile()

available: dict[str, bool] = {}
while pending:
    spec = pending.pop()
    if spec.dag_hash() not in available:
        installed = spack.store.STORE.db.get_by_hash(spec.dag_hash(), installed=True)
        available[spec.dag_hash()] = found = bool(spec.external or installed)
        pending += spec.dependencies(deptype=("link", "run")) if found else spec.dependencies()
print(json.dumps(available))
