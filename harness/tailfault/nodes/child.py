"""The untyped messages of the conversations that are not on `tailfault.wire` yet."""

from typing import Any

from tailfault.wire.child import Child

__all__ = ["Child", "Message"]

Message = dict[str, Any]
