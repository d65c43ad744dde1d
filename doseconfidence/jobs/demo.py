"""The job `demo`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from doseconfidence.jobs.assess import AssessJob
from doseconfidence.jobs.job import Job, as_function
from doseconfidence.jobs.propagate import PropagateJob
from doseconfidence.jobs.register import RegisterJob
from doseconfidence.runtime.progress import Progress, span
from doseconfidence.settings import Option

if TYPE_CHECKING:
    from doseconfidence.io import Inputs
    from doseconfidence.results.demo import DemoResult


_RADIUS_MM, _THRESHOLD_GY = 3.0, 70.0


@dataclass(frozen=True, eq=False)
class DemoJob(Job["DemoResult"]):
    """Run the whole chain on a built-in phantom."""

    command = "demo"
    default_folder = "demo-output"

    voxel_mm: Annotated[float, Option("the voxel size", "of the phantom", "mm", (1, 10))] = 2.0

    @property
    def needs_torch(self) -> bool:
        return True

    def compute(self, read: "Inputs", progress: Progress) -> "DemoResult":
        import numpy as np

        from doseconfidence.phantom import pelvic_case
        from doseconfidence.results.demo import DemoResult
        from doseconfidence.space import IDENTITY

        progress(0, "Making the phantom")
        case = pelvic_case(self.voxel_mm)
        planning, structures, constraints = case.planning_ct, case.structures, case.constraints
        registered = RegisterJob(planning, case.daily_ct).run(span(progress, 0.1, 0.8))
        mapped = PropagateJob(
            case.dose, planning, _RADIUS_MM, registered.dvf, structures, constraints, thresholds_gy=(_THRESHOLD_GY,)
        ).run(span(progress, 0.8, 0.9))
        judged = AssessJob(case.dose, structures, constraints, case.edited_rectum, ct=planning).run(
            span(progress, 0.9, 1)
        )
        oars_mm = np.concatenate([each.points_mm() for each in structures if each.name in ("Bladder", "Rectum")])
        before_mm, after_mm = (
            float(np.linalg.norm(case.daily_to_planning.map_points(each.map_points(oars_mm)) - oars_mm, axis=1).mean())
            for each in (IDENTITY, registered.dvf)
        )
        return DemoResult(case, registered, mapped, judged, before_mm, after_mm)


demo = as_function(DemoJob)
