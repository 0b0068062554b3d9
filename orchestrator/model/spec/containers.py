"""A task's `container`: its image and mounts, and which runtimes can run that image."""

import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct

from orchestrator.model.errors import UserError

APPTAINER = "apptainer"
PODMAN = "podman"
RUNTIMES = (APPTAINER, PODMAN)  # a node that has both prefers the first
DOCKER_SCHEME = "docker://"
RUNTIME_PURPOSE = "to run its container"  # ends the phrase about a node that lacks a runtime

ContainerField = tuple[str | int, ...]  # a path within the task
IMAGE_FIELD: ContainerField = ("container", "image")


class ImageKind(StrEnum):
    FOLDER = "folder"
    SIF = "sif"
    REGISTRY = "registry"
    APPTAINER_URI = "uri"
    PODMAN_STORAGE = "storage"


_RUNTIMES_FOR = {
    ImageKind.FOLDER: RUNTIMES,
    ImageKind.SIF: (APPTAINER,),
    ImageKind.REGISTRY: RUNTIMES,
    ImageKind.APPTAINER_URI: (APPTAINER,),
    ImageKind.PODMAN_STORAGE: (PODMAN,),
}


class Mount(Struct, frozen=True, rename="camel"):
    source: str
    target: str
    read_only: bool = False

    def __str__(self) -> str:
        place = "" if self.target == self.source else f" at {self.target}"
        return f"{self.source}{place}{' (read-only)' if self.read_only else ''}"


class Container(Struct, frozen=True):
    image: str
    mounts: list[Mount] = []

    def __str__(self) -> str:
        return f"{self.image}, with {', '.join(map(str, self.mounts))}" if self.mounts else self.image

    def fields(self) -> Iterator[tuple[ContainerField, str]]:
        """Yields the texts that may have placeholders."""
        yield IMAGE_FIELD, self.image
        for position, mount in enumerate(self.mounts):
            yield mount_field(position, "source"), mount.source
            if mount.target != mount.source:
                yield mount_field(position, "target"), mount.target

    def with_texts(self, texts: Mapping[ContainerField, str]) -> "Container":
        """Returns the container with other texts in its `fields`."""
        mounts = []
        for position, mount in enumerate(self.mounts):
            source = texts[mount_field(position, "source")]
            mounts.append(Mount(source, texts.get(mount_field(position, "target"), source), mount.read_only))
        return Container(texts[IMAGE_FIELD], mounts)


def mount_field(position: int, name: str) -> ContainerField:
    return "container", "mounts", position, name


def container_of(declared: Any) -> Container | None:
    """Reads the value of a `container` field, which is None if it is not set and false if it is turned off."""
    if not isinstance(declared, dict):
        return None
    return Container(declared["image"], [_mount_of(entry) for entry in declared.get("mounts", [])])


def _mount_of(entry: Any) -> Mount:
    if isinstance(entry, str):
        return Mount(entry, entry)
    return Mount(entry["source"], entry.get("target", entry["source"]), entry.get("readOnly", False))


def container_texts(container: Container | None) -> list[str]:
    return [text for _, text in container.fields()] if container else []


def image_kind(image: str) -> ImageKind:
    if image.startswith(("library://", "oras://")):
        return ImageKind.APPTAINER_URI
    if image.endswith(".sif") and not image.startswith(DOCKER_SCHEME):
        return ImageKind.SIF
    if image.startswith(("/", "./", "../", "~/")):
        return ImageKind.FOLDER
    return ImageKind.PODMAN_STORAGE if image.startswith("localhost/") else ImageKind.REGISTRY


def is_image_path(image: str) -> bool:
    return image_kind(image) in (ImageKind.FOLDER, ImageKind.SIF)


def runtimes_for(image: str) -> tuple[str, ...]:
    """Returns the runtimes that can run an image, the preferred one first."""
    return _RUNTIMES_FOR[image_kind(image)]


def image_with_vars(image: str, variables: Mapping[str, Any]) -> str:
    """Fills in each plain `{{ vars.NAME }}` whose value is text. Any other placeholder is left as it is."""

    def value_of(placeholder: re.Match[str]) -> str:
        value = variables.get(placeholder[1])
        return value if isinstance(value, str) else placeholder[0]

    return re.sub(r"\{\{ *vars\.([A-Za-z_]\w*) *\}\}", value_of, image)


def check_image(image: str) -> None:
    """Raises UserError if a rendered image is neither a path nor a name, so that no runtime reads it as an option."""
    if not (is_image_path(image) or re.fullmatch(r"((docker|library|oras)://)?(?!.*://)[A-Za-z0-9][\w.:/@+-]*", image)):
        remedy = "write a name such as debian:12, a .sif file, or a folder that starts with / or ./"
        raise UserError(f'"{image[:200]}" is not the name or path of an image', remedy)


def check_mount_path(path: str) -> None:
    """Raises UserError if a rendered path cannot be bound."""
    if not path:
        raise UserError("the path of a mount is empty", "give it a value, or remove the entry")
    if "\n" in path or "\r" in path:
        raise UserError(f"{path[:200]!r} has a line break, so it cannot be bound in a container", "rename it")
