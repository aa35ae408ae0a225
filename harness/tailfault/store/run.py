"""A whole run: all that the analysis may know."""

from dataclasses import dataclass, field

import pandas as pd

from tailfault.store.model import Delivery, Ending, Manifest
from tailfault.store.recording import Recording
from tailfault.store.tables import STAGES


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    requests: pd.DataFrame
    """The columns of `tables.REQUESTS`, in order of `due_s`. Text is categorical and a null number NaN.

    Take one column at a time, of this and of `gaps`: a large run's are then never in memory together.
    """
    gaps: pd.DataFrame
    telemetry: pd.DataFrame
    deliveries: tuple[Delivery, ...]
    ending: Ending
    settled_s: float
    """Every request due before this has its true outcome. Later ones would flatter the tail if judged."""
    stages: pd.DataFrame = field(default_factory=lambda: STAGES.empty_table().to_pandas())
    recordings: tuple[Recording, ...] = ()
    """Of the incident that it replays."""
