"""`auxnav analyse`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from auxnav.cli.options import HabitatPythonOption, JobCountOption, PluginOption
from auxnav.common.allocator import reuse_freed_memory


class AnalysisName(StrEnum):
    collisions = "collisions"
    position = "position"
    openness = "openness"
    pretraining = "pretraining"
    goal_memory = "goal-memory"


def run_analyze(
    name: Annotated[
        AnalysisName,
        Argument(
            metavar="NAME",
            help="collisions: collisions per episode. position: a probe for the agent's position. "
            "openness: detour prediction. pretraining: a pretrained encoder against joint training. "
            "goal-memory: probes for the goals that a MultiON agent has seen.",
        ),
    ],
    run_paths: Annotated[
        list[Path], Argument(metavar="RUN", help="Run directories, checkpoints or study directories.")
    ],
    output_directory: Annotated[
        Path | None, Option("--out", help="The output directory.  [default: runs/analyses/RUN]")
    ] = None,
    max_episode_count: Annotated[
        int | None, Option("--limit", min=1, help="The number of val episodes per agent.  [default: 250]")
    ] = None,
    job_count: JobCountOption = None,
    plugins: PluginOption = None,
    habitat_python: HabitatPythonOption = None,
) -> None:
    """Analyze what agents have learned, and write a table and a figure. Seeds of one recipe are grouped."""
    from auxnav.training.analysis.runner import run_analysis

    result = run_analysis(
        name.value,
        run_paths,
        output_directory,
        max_episode_count=max_episode_count,
        job_count=job_count,
        plugins=plugins or (),
        initialize_worker=reuse_freed_memory,
        log=partial(print, flush=True),
    )
    print(f"\n{result.text}")
    print(f"Wrote {name.value}.{{md,png,pdf,svg,csv}} in {result.text_path.parent}")
