"""Undo an apply: the modules first, then the environment. Builds stay in the store."""

from __future__ import annotations

from pathlib import Path

from stackops.apply import journal, spec_edits
from stackops.base.errors import StackopsError
from stackops.modules import generations, publishing
from stackops.modules.diff import Difference
from stackops.plan.plan_file import SavedPlan


def undo(folder: Path, plan: SavedPlan | None) -> tuple[str, list[Difference]]:
    """Undo the last apply, which must be of `plan` if that is given. Says what was done."""
    with journal.locked(folder):
        record = journal.last(folder)
        if record is None:
            raise StackopsError(
                f"no plan has been applied to {folder}, so there is nothing to undo"
            )
        if plan and plan.identity != record.plan:
            raise StackopsError(f"the last apply on {folder} used another plan: {record.summary}")
        if record.phase == "solved":
            record.discard()
            return f"The unfinished '{record.summary}' was discarded. It had changed nothing.", []
        record.require_no_edits(folder)
        root, target = Path(record.root), record.generation_before or publishing.NOTHING
        live = generations.live_number(root) or publishing.NOTHING
        if record.generation_after is not None and live not in (target, record.generation_after):
            raise StackopsError(
                f"{root} has moved on to generation {live} since '{record.summary}'. Run `stackops"
                f" modules rollback {record.generation_after} --root {root}` first."
            )
        phase = record.phase
        record.reach("undoing")
        try:
            changes = publishing.rollback(root, target).changes if live != target else []
        except StackopsError:
            record.reach(phase)
            raise
        record.put("before", folder)
        spec_edits.refresh_views(folder)
        record.discard()
    modules = f"generation {target} of the modules is" if target else "no modules are"
    done = f"The plan '{record.summary}' is undone."
    return f"{done} {folder.name} is restored, and {modules} live in {root}.", changes
