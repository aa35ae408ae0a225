"""The `expect_body` key: what an answer must hold, besides an expected status."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from tailfault.settings import ONE_OR_MORE, SettingError, Settings
from tailfault.workloads.fields import Text, as_json


def _is_a_field(path: str) -> str:
    if not all(path.split(".")):
        raise ValueError(f'"{path}" names no field; join keys and positions with dots, as in hits.0.id')
    return path


FieldPath = Annotated[Text, AfterValidator(_is_a_field)]


class ExpectBody(Settings):
    has: Annotated[tuple[FieldPath, ...], ONE_OR_MORE] | None = None
    """The answer must be JSON in which this field, or each of a list, is present and not null. Dots join keys
    and positions, as in `hits.0.id`."""
    equals: dict[FieldPath, Annotated[Any, AfterValidator(as_json)]] | None = Field(default=None, repr=False)
    """The answer must be JSON in which each of these fields has the given value. Naming `error` or `errors`
    here replaces the usual check on them."""
    contains: Annotated[str, StringConstraints(min_length=1)] | None = None
    """The answer must hold this text, in UTF-8."""
    ignore: bool | None = None
    """`true` lets the status alone decide, as for a server whose good answer is an empty 200 typed as
    JSON."""

    @property
    def names_content(self) -> bool:
        return bool(self.has or self.equals or self.contains)

    @model_validator(mode="after")
    def _reads_or_ignores(self) -> Self:
        if self.ignore and self.names_content:
            raise SettingError("leaves the body unread, so it takes no other key beside it", "ignore")
        return self
