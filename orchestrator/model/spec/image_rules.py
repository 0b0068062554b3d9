"""A template's constraint on `container.image`."""

import re
from typing import Any

from orchestrator.model.spec.containers import DOCKER_SCHEME, container_of, image_with_vars
from orchestrator.model.values import as_list

IMAGE_CONSTRAINT = "container.image"


def image_fault(rule: dict[str, Any], task: dict[str, Any], job: dict[str, Any]) -> tuple[str, str, str] | None:
    """Says how a task breaks the rule: what the task has, what the template demands, and the remedy."""
    container = container_of(task.get("container", job.get("container")))
    allowed = as_list(rule.get("allowed"))
    demand = f"allows only {', '.join(allowed)}" if allowed else "requires one"
    if container is None:
        # Otherwise leaving out the container would be a way round the list.
        return ("has no container", demand, "set container.image") if rule.get("required", bool(allowed)) else None
    if not allowed:
        return None
    image = container.image
    if task.get("templating", True):
        image = image_with_vars(image, job.get("vars", {}))
    if "{{" in image:
        remedy = "write the image out, or use only placeholders of the form {{ vars.NAME }}"
        return f"has the image {image}, which is not known until it runs", demand, remedy
    if any(_matches(pattern, image) for pattern in allowed):
        return None
    return f"has the image {image}", demand, "choose from those, or use another template"


def _matches(pattern: str, image: str) -> bool:
    """Says whether an image fits a pattern, in which `*` stands for any text that does not climb out of a folder."""
    from fnmatch import fnmatchcase  # only a template with this constraint pays for it

    pattern = pattern.removeprefix(DOCKER_SCHEME)
    image = image.removeprefix(DOCKER_SCHEME)
    if ".." in image.split("/"):
        return image == pattern
    return fnmatchcase(image, re.sub(r"[?\[]", r"[\g<0>]", pattern))
