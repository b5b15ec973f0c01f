"""How a batch runs. None of it changes a result."""

from pydantic import Field

from histobridge.core.settings import Settings


class BatchSettings(Settings):
    force: bool = Field(False, title="Redo", description="Redo finished slides too, even if they were reviewed.")
    workers: int = Field(
        0, ge=0, le=256, title="Workers", description="Slides at once; 0 takes what cores, GPUs and memory allow."
    )
    memory_gb: float | None = Field(
        None,
        gt=0,
        title="Memory (GB)",
        description="A slide that needs more fails. By default, four fifths of the machine's memory.",
    )
    stall_minutes: float = Field(
        60, gt=0, title="Stall (minutes)", description="A slide that makes no progress for this long fails."
    )


class ClusterSettings(BatchSettings):
    scheduler: str | None = Field(
        None,
        min_length=1,
        title="Scheduler",
        description="Address or scheduler file of a Dask cluster to run on. Its workers must see the same paths.",
    )
