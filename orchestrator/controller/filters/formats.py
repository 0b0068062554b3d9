"""The file that a filter gets, as JSON or as HPC Pack's XML, and the reading of its rewrite. Any thread may do both."""

from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec

from orchestrator.hpcpack.exporting import Run
from orchestrator.hpcpack.filter_files import filter_file, read_xml_rewrite
from orchestrator.manifest.fragments import read_rewrite
from orchestrator.model.protocol.filter_calls import FilterCall
from orchestrator.model.records.cluster import templates_among
from orchestrator.model.spec.specs import Document, without_sheets
from orchestrator.store.database import open_for_reading
from orchestrator.store.reader import Reader
from orchestrator.views.jobs import email_channel_of, id_of_job, name_of_job, timezone_of


class JobFile:
    def __init__(self, call: FilterCall, folder: str, state_dir: Path) -> None:
        self._call = call
        self._state_dir = state_dir
        self.path = Path(folder, "job.xml" if call.filter.wants_xml else "job.json")
        self._given = self._as_xml() if call.filter.wants_xml else self._as_json()
        self.path.write_bytes(self._given)

    def rewritten(self) -> Document:
        with open(self.path, "rb") as stream:
            if not self._call.filter.wants_xml:
                return read_rewrite("its file", stream, self._call.job)
            with closing(Reader(open_for_reading(self._state_dir))) as reader:
                names = partial(name_of_job, reader)
                return read_xml_rewrite(
                    "its file", stream, self._given, self._call.job, names, email_channel_of(reader)
                )

    def _as_json(self) -> bytes:
        job = without_sheets(self._call.job)
        status = self._call.status
        job = job | {"spec": job["spec"] | {"owner": status["owner"]}, "status": status}
        return msgspec.json.format(msgspec.json.encode(job)) + b"\n"

    def _as_xml(self) -> bytes:
        status = self._call.status
        with closing(Reader(open_for_reading(self._state_dir))) as reader:
            ids = partial(id_of_job, reader)
            run = Run(
                status["id"], status["state"], status["owner"], timezone_of(reader), ids, email_channel_of(reader)
            )
            return filter_file(self._call.job, run, templates_among(reader.config_objects()))
