"""Running HiGHS. Only a hard question pays for loading it."""

import time
from typing import Any

from rackfit_server.work.stopping import on_stop


def new_solver(**options: object) -> Any:
    import highspy

    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    for name, value in {"output_flag": False, "threads": 1, **options}.items():
        solver.setOptionValue(name, value)  # type: ignore[arg-type]
    return solver


def run_until(solver: Any, deadline: float) -> bool | None:
    """Whether it has a solution. None if time ran out."""
    seconds = max(deadline - time.monotonic(), 0.001)
    solver.setOptionValue("time_limit", solver.getRunTime() + seconds)
    # HiGHS reads its limit as it goes, and a callback would wait for the GIL at every node.
    with on_stop(lambda: solver.setOptionValue("time_limit", 0.0)):
        solver.run()
    return {"kOptimal": True, "kInfeasible": False}.get(solver.getModelStatus().name)
