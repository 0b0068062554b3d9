"""The base classes of the typed answers, their conversion to plain data, and the form of their times."""

from datetime import datetime
from typing import Any, Generic, Self, TypeVar, overload

from msgspec import Struct, to_builtins

from orchestrator.model.spec.specs import Document

Json = dict[str, Any]


class Answer(Struct, rename="camel"):
    """A part of the public JSON. Its keys are its fields in order, less those that are UNSET."""

    def as_data(self) -> Json:
        """Returns the answer as plain data. Whatever prints or sends an answer must use this."""
        data: Json = to_builtins(self)
        return data


class ManifestAnswer(Answer, dict=True):
    """An answer that is a manifest with a status added.

    The manifest's keys are shown in the order in which its author wrote them, which fields alone cannot express.
    """

    def ordered_like(self, manifest: Document) -> Self:
        vars(self)["manifest"] = manifest
        return self

    @property
    def manifest(self) -> Document:
        return dict(vars(self).get("manifest", {}))

    def as_data(self) -> Json:
        return self.manifest | super().as_data()


A = TypeVar("A", bound=Answer)


class Listing(Answer, Generic[A]):
    items: list[A]

    def as_data(self) -> Json:
        return {"items": [item.as_data() for item in self.items]}


class Page(Listing[A], Generic[A]):
    """A part of a longer list."""

    total: int

    def as_data(self) -> Json:
        return super().as_data() | {"total": self.total}


@overload
def iso_time(timestamp: float) -> str: ...
@overload
def iso_time(timestamp: None) -> None: ...
def iso_time(timestamp: float | None) -> str | None:
    if timestamp is None:
        return None
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="milliseconds")
