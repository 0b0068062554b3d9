"""Carries out a controller's orders to check files. The runner works out the paths, and a slot looks at them."""

from msgspec.structs import replace

from orchestrator.host.users import NoAccount
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.file_checks import CheckResult
from orchestrator.model.protocol.messages import CheckFiles, FilesChecked, Grant, Welcome
from orchestrator.model.spec.resources import Resources
from orchestrator.node.files.checking import FinishedFiles
from orchestrator.node.slots.launching import Launcher
from orchestrator.node.slots.messages import Compare
from orchestrator.node.slots.slot_requests import SlotRequests

_ONE_CORE = Resources(1)


class CheckOrders:
    def __init__(self, requests: SlotRequests, new_launcher: type[Launcher] = Launcher) -> None:
        self._new_launcher = new_launcher
        self._requests = requests

    def check(self, welcome: Welcome, order: CheckFiles) -> None:
        if not (wanted := order.definition.program.os).includes(self._new_launcher.system):
            self._requests.answer_at_once(FilesChecked(order.id, fault=f"only a {wanted} node can see them"))
            return
        launcher = self._new_launcher(replace(welcome, node=order.ran_on), order.definition)
        located: list[FinishedFiles] = []
        unrendered = []
        try:
            for one in order.subjects:
                grant = Grant(0, 0, 0, one.number, one.index, one.item, one.attempt, _ONE_CORE, lists=one.lists)
                try:
                    located.append(FinishedFiles(one.number, launcher.files_of(grant), one.fingerprints, one.is_remade))
                except UserError as error:
                    unrendered.append(CheckResult(one.number, f"a path cannot be rendered: {error.message}"))
        except (NoAccount, OSError) as error:
            self._requests.answer_at_once(FilesChecked(order.id, fault=str(error)))
            return
        self._requests.start(order.definition.account, Compare(order.id, located, unrendered), FilesChecked(order.id))
