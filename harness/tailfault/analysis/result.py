"""The base of everything that the analysis concludes."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Endpoint = Literal["latency", "ttft", "max_gap", "failed"]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
