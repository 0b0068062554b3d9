"""Checks on a task's `container`. A text with placeholders is checked again on the node, once it is rendered."""

import re

from orchestrator.manifest.task_site import TaskSite
from orchestrator.model.errors import UserError
from orchestrator.model.spec.containers import IMAGE_FIELD, check_image, check_mount_path, image_with_vars
from orchestrator.model.spec.specs import Program

NO_IMAGE = ("container: true names no image", "write container: {image: NAME}")


def check_container(site: TaskSite, program: Program) -> None:
    if site.declared.get("container", site.job.get("container")) is True:
        site.error(("container",), "invalid-value", *NO_IMAGE)
    if program.container is None:
        return
    for field, declared in program.container.fields():
        text = image_with_vars(declared, program.vars) if program.templating else declared
        try:
            if not (program.templating and "{{" in text):
                (check_image if field == IMAGE_FIELD else check_mount_path)(text)
        except UserError as error:
            site.error(field, "invalid-value", error.message, error.remedy)
            continue
        if re.search(r"\$\{?[A-Z]", declared):
            site.warning(field, "unexpanded", "variables are not expanded in container", "use ~/ or {{ vars.NAME }}")
        elif field != IMAGE_FIELD and re.search(r":(/|r[ow]$)", declared):
            remedy = "to bind it elsewhere or read-only, write {source: PATH, target: PATH, readOnly: true}"
            site.warning(field, "odd-mount", "the colon is taken as a part of the path", remedy)
