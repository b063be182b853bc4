"""Runs the assignment kernel on a block: cuts it into tasks, and decides what is worth skipping."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpukm.backend import costs
from gpukm.backend.arithmetic.exact import LARGEST_VALUE
from gpukm.backend.arithmetic.screen import LONGEST
from gpukm.backend.cpu import exact, threads
from gpukm.backend.cpu.assign import Results, Task, assign
from gpukm.backend.cpu.prepared import CpuCenters
from gpukm.backend.cpu.rows import picked, rows_of
from gpukm.backend.cpu.workspace import MAX_TASK_ROWS, workspaces_for
from gpukm.backend.types import Array, Block, Groups
from gpukm.utils.spans import spans

NO_BOUNDS = np.empty(0, np.float32)
NO_INDICES = np.empty(0, np.int32)
TRIAL_ROWS = 16  # that show whether pivots pay


class _Outcome(NamedTuple):
    n_active: int  # rows that were scored
    n_scored: int  # pairs of a row and a centre
    all_in_range: bool


def _run(
    block: Block,
    prepared: CpuCenters,
    results: Results,
    tasks: Sequence[Task],
    after_task: Callable[[slice], None] | None = None,
) -> _Outcome:
    rows = rows_of(block)
    centers = prepared.rows
    panel = prepared.panel_with_columns if len(tasks[0].pivots) else prepared.panel
    n_clusters, n_features = prepared.centers.shape
    workspaces = workspaces_for(n_clusters, n_features, results.n_nearest)

    def run(task: Task) -> tuple[int, int, bool]:
        work = workspaces.get(task.stop - task.start, n_clusters, n_features, results.n_nearest)
        outcome = assign(rows, centers, panel, work, results, task)
        if after_task:
            after_task(slice(task.start, task.stop))
        return outcome

    n_active, n_scored, are_in_range = zip(*threads.run(run, tasks), strict=True)
    return _Outcome(sum(n_active), sum(n_scored), all(are_in_range) and LONGEST / panel.scale < LARGEST_VALUE)


def _tasks(n_rows: int, n_centers: int, n_features: int, like: Task) -> list[Task]:
    # Each task sorts its own rows by pivot. The longer it is, the more of a tile's rows share one, and the
    # fewer centres that tile needs.
    tasks_per_core = 1 if len(like.pivots) else 8
    parts = threads.split(n_rows, costs.assign_cycles(n_centers, n_features), tasks_per_core, MAX_TASK_ROWS)
    return [Task(part.start, part.stop, *like[2:]) for part in parts]


_PLAIN = Task(
    0, 0, has_bounds=False, members=NO_INDICES, pivots=NO_INDICES, radii=NO_BOUNDS, reaches=NO_BOUNDS
)
_BOUNDED = _PLAIN._replace(has_bounds=True)


def search(
    block: Block, prepared: CpuCenters, results: Results, after_task: Callable[[slice], None] | None = None
) -> bool:
    """Fill `results`, and pass each finished run of rows on. Returns whether all are sure to be in range."""
    n_rows = block.n_rows
    n_clusters, n_features = prepared.centers.shape
    # Shapes alone decide this, so a block never meets bounds that an earlier pass left unset.
    if (
        results.n_nearest == 1
        and costs.direct_cycles(n_rows, n_clusters, n_features) < costs.SCREEN_SETUP_CYCLES
    ):
        all_in_range = exact.assign_directly(rows_of(block), prepared.rows, results.labels)
        if after_task:
            after_task(slice(0, n_rows))
        return all_in_range

    has_bounds = len(results.upper) > 0 and prepared.has_bounds
    may_skip = prepared.center_skipping.is_on and n_clusters >= costs.MIN_CENTERS_TO_SKIP
    if (
        may_skip
        and has_bounds
        and min(n_rows, MAX_TASK_ROWS) >= costs.min_rows_per_center(n_features) * n_clusters
    ):
        like = _BOUNDED._replace(pivots=results.labels, radii=results.upper)
        outcome = _run(block, prepared, results, _tasks(n_rows, n_clusters, n_features, like), after_task)
        spent = outcome.n_scored + costs.sorting_cost_in_centers(n_features) * outcome.n_active
        prepared.center_skipping.record(spent, budget=0.8 * n_clusters * outcome.n_active)
        return outcome.all_in_range
    if may_skip and costs.pivot_count(n_rows, n_clusters) > results.n_nearest:
        all_in_range = _search_near_pivots(block, prepared, results)
        if all_in_range is not None:
            if after_task:
                after_task(slice(0, n_rows))
            return all_in_range
    like = _BOUNDED if has_bounds else _PLAIN
    return _run(
        block, prepared, results, _tasks(n_rows, n_clusters, n_features, like), after_task
    ).all_in_range


def search_groups(block: Block, prepared: CpuCenters, results: Results, groups: Groups) -> None:
    n_features = prepared.centers.shape[1]
    tasks = []
    for rows, members in groups.pairs():
        cycles = costs.assign_cycles(len(members), n_features)
        for part in spans(rows.stop - rows.start, min(int(threads.LARGEST_TASK / cycles), MAX_TASK_ROWS)):
            tasks.append(
                _PLAIN._replace(start=rows.start + part.start, stop=rows.start + part.stop, members=members)
            )
    _run(block, prepared, results, tasks)


def _new_results(n_rows: int, count: int, with_bounds: bool) -> Results:
    upper, lower = np.empty((2, n_rows * with_bounds), np.float32)
    return Results(np.empty(n_rows * count, np.int32), upper, lower, count)


def _sorted_by_pivot(
    block: Block, prepared: CpuCenters, members: Array, count: int
) -> tuple[Array, Task] | None:
    """An order of the rows, and in that order their pivots and how far from those their nearest centres lie.

    None if a row is out of range: it may be NaN, and have no nearest centre.
    """
    n_rows, n_features = block.n_rows, block.values.shape[1]
    found = _new_results(n_rows, count, with_bounds=True)
    tasks = _tasks(n_rows, len(members), n_features, _PLAIN._replace(members=members))
    if not _run(block, prepared, found, tasks).all_in_range:
        return None
    pivots = found.labels[::count]
    order = _order_by(pivots, found.upper)
    pivots, radii = pivots[order], found.upper[order]
    # The centres that are no farther from the pivot than the row is give a far better bound than the pivots
    # do.
    task = _PLAIN._replace(pivots=pivots, radii=radii, reaches=radii)
    _run(picked(block, order), prepared, found, _near_tasks(n_rows, prepared, task))
    # By the triangle inequality, with room for rounding and for a lower bound that lasts.
    reaches = (radii + np.minimum(found.upper, radii)) * np.float32(1.01)
    within = _order_by(pivots, reaches)
    return order[within], _PLAIN._replace(pivots=pivots[within], radii=radii[within], reaches=reaches[within])


def _order_by(pivots: Array, distances: Array) -> Array:
    """A non-negative float32 sorts as its bits do."""
    return ((pivots.astype(np.int64) << 32) | distances.view(np.uint32)).argsort()


def _near_tasks(n_rows: int, prepared: CpuCenters, like: Task) -> list[Task]:
    if n_rows == TRIAL_ROWS:  # these rows are not neighbours, so each needs a tile of its own
        return [like._replace(start=row, stop=row + 1) for row in range(n_rows)]
    n_clusters, n_features = prepared.centers.shape
    return _tasks(n_rows, n_clusters // 64, n_features, like)


def _search_near_pivots(block: Block, prepared: CpuCenters, results: Results) -> bool | None:
    """Search with no help from an earlier pass, or return None if that would skip too little.

    Some of the centres serve as pivots. A row's nearest centres lie within a known reach of its nearest
    pivot, and rows that share a pivot share most of the centres within that.
    """
    n_rows, count = block.n_rows, results.n_nearest
    n_clusters = len(prepared.centers)
    members = np.arange(0, n_clusters, n_clusters // costs.pivot_count(n_rows, n_clusters), dtype=np.int32)
    trial = picked(block, np.arange(TRIAL_ROWS) * n_rows // TRIAL_ROWS)
    for rows in (trial, block):
        sorted_rows = _sorted_by_pivot(rows, prepared, members, count)
        if sorted_rows is None:
            return None
        order, task = sorted_rows
        found = _new_results(rows.n_rows, count, with_bounds=True)
        outcome = _run(picked(rows, order), prepared, found, _near_tasks(rows.n_rows, prepared, task))
        if rows is trial and outcome.n_scored > costs.MAX_SHARE_NEAR_PIVOTS * TRIAL_ROWS * n_clusters:
            return None
    results.labels.reshape(n_rows, count)[order] = found.labels.reshape(n_rows, count)
    if len(results.upper):
        results.upper[order] = found.upper
        results.lower[order] = found.lower
    return outcome.all_in_range
