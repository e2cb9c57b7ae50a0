"""What the commands of the jobs share."""

from pathlib import Path

from kmmd.backend import backend
from kmmd.jobs.workflow import folder
from kmmd.jobs.workflow.result import Result

#: The exit status for each verdict. An error gives 2.
STATUS = {"met": 0, None: 0, "missed": 1, "undecided": 3}


def require_room(command: str, output: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot take the result, before the work that leads to one."""
    folder.output_files(command, output, overwrite).check()


def require_tensorflow(command: str) -> None:
    backend.require_tensorflow(ValueError(f"kmmd {command} needs KERAS_BACKEND=tensorflow."))


def finish(result: Result, output: Path, overwrite: bool) -> int:
    """Save the result whatever its verdict, print it, and give the exit status."""
    result.save(output, overwrite=overwrite)
    print(f"\n{result}\nWrote {output / 'report.html'}, with metrics.json and the model beside it.")
    return STATUS[result.verdict]
