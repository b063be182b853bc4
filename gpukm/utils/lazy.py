"""`functools.cached_property` without Python 3.11's lock."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeVar

Value = TypeVar("Value")


class lazy_property(cached_property[Value]):
    """That lock is shared by all instances: it makes fits queue, and hangs a child forked during one."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
