"""One cell of a task's matrix."""

from collections.abc import Mapping

from pydantic import Field

from evaltide.core.specs import Cell, JobSpec, Spec


def variant_name(task: str, cell: Mapping[str, str]) -> str:
    """`resnet50[cards=4,strategy=reduce]`. Keys are sorted, so reordering a matrix keeps its history."""
    return f"{task}[{','.join(f'{key}={cell[key]}' for key in sorted(cell))}]" if cell else task


class Variant(Spec):
    task: str
    cell: Cell = Field(default_factory=dict)
    spec: JobSpec

    @property
    def name(self) -> str:
        return variant_name(self.task, self.cell)

    @property
    def queue(self) -> str:
        return self.spec.queue or self.spec.device
