"""Take back an apply: the modules first, then the environment. Builds stay in the store."""

from __future__ import annotations

from pathlib import Path

from stackops.apply import journal, manifest
from stackops.base.errors import StackopsError
from stackops.modules import generations, publishing
from stackops.plan.saved import SavedPlan


def undo(folder: Path, plan: SavedPlan | None) -> list[str]:
    """Take back the last apply, which must be of `plan` if that is given. Returns what was done."""
    with journal.locked(folder):
        record = journal.last(folder)
        if record is None:
            raise StackopsError(
                f"no plan has been applied to {folder}, so there is nothing to undo"
            )
        if plan and plan.identity != record.plan:
            raise StackopsError(f"the last apply on {folder} was of another plan: {record.summary}")
        if record.phase == "solved":
            record.discard()
            return [f"Dropped the unfinished '{record.summary}'; it had changed nothing."]
        record.require_no_edits(folder)
        root, target = Path(record.root), record.generation_before or publishing.NOTHING
        live = generations.live_number(root) or publishing.NOTHING
        if record.generation_after is not None and live not in (target, record.generation_after):
            raise StackopsError(
                f"{root} has moved on to generation {live} since '{record.summary}'. Run `stackops"
                f" modules rollback {record.generation_after} --root {root}` first"
            )
        phase = record.phase
        record.reach("undoing")
        try:
            changes = publishing.rollback(root, target).changes if live != target else []
        except StackopsError:
            record.reach(phase)
            raise
        record.put("before", folder)
        manifest.refresh_views(folder)
        record.discard()
    modules = f"generation {target} of the modules is" if target else "no modules are"
    return [
        f"Undid '{record.summary}': {folder.name} is as before, and {modules} live in {root}.",
        *map(str, changes),
    ]
