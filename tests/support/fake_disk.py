"""Stands in for what nodes see of files, behind the controller's real checker. The test says what differs."""

import asyncio

from orchestrator.controller.files.checker import find_out
from orchestrator.model.errors import UserError
from orchestrator.model.protocol.file_checks import CheckResult, Difference
from orchestrator.model.protocol.messages import FilesChecked
from orchestrator.placeholders.program import CompiledProgram, Setting


class FakeDisk:
    def __init__(self, rig):
        self._rig = rig
        self.gone = set()  # rendered paths
        self.changed = set()
        self.gone_by_then = {}  # by task: the paths that are deleted just before its files are checked
        self.questions = []  # those of the core's own that have no answer yet
        self.is_slow = False  # while it is, they get none
        self.asked = []  # for each order, its node and its task

    def look(self, name="j", user="ada"):
        """Returns what a check finds, without telling the core."""
        question = self._rig.core.files_question(self._rig.now, name, user)
        self._rig.commit()
        return question and self._find_out(question)

    def tell(self, findings):
        report = self._rig.core.files_seen(self._rig.now, findings)
        self._rig.exchange()
        return report

    def check(self, name="j"):
        return self.tell(self.look(name))

    def answer(self):
        """Returns whether the core has been told anything."""
        if self.is_slow or not self.questions:
            return False
        self._rig.core.files_seen(self._rig.now, self._find_out(self.questions.pop(0)))
        return True

    def _find_out(self, question):
        async def read(query):
            return query(self._rig.store)

        return asyncio.run(find_out(question, read, self._ask))

    async def _ask(self, node, order):
        if node.name in self._rig.cut:
            raise UserError(f"the node {node.name} is unreachable")
        self.gone |= self.gone_by_then.get(order.definition.task, set())
        self.asked.append((node.name, order.definition.task))
        compiled = CompiledProgram(order.definition.program, Setting("j", 1, None, "t", order.ran_on))
        return FilesChecked(0, [self._result(compiled, subject) for subject in order.subjects])

    def _result(self, compiled, subject):
        files = compiled.render_files(subject.index, subject.item, subject.attempt)
        inputs = [path for path in files.input_paths if path in self.gone | self.changed]
        gone = [output for output in files.outputs if output.path in self.gone]
        return CheckResult(
            subject.number,
            inputs=[Difference(f"its input {path} has changed", path) for path in inputs],
            outputs=[Difference(f"its output {one.path} is gone", one.path) for one in gone if not one.temporary],
            temporaries=[Difference("", one.path) for one in gone if one.temporary],
            remade=[one.path for one in files.outputs if one.temporary and subject.is_remade],
        )
