"""A fault in a command of several lines is reported where it is written."""

import pytest

from tests.support.manifests import job_text, read

# Each has sound placeholders before and after the fault.
STYLES = {
    "literal": "command: |  # {{ * ^\n  echo {{ index }} *\n\n  echo é FAULT\n  echo {{ index }}",
    "folded": "command: >-\n  echo {{ index }} *\n\n    more\n  é FAULT\n  {{ index }}",
    "anchored": "command: &a |2\n   echo {{ index }} *\n  echo FAULT",
    "quoted": 'command: "echo {{ index }} \\" *\\n\\\n  é FAULT\n  {{ index }}"',
    "plain": "command: echo {{ index }} *\n  é FAULT\n  {{ index }}",
    "list": "command:\n- python\n- |\n  print({{ index }})\n  print(FAULT)",
    "env": "command: x\nenv:\n  A: |\n    {{ index }}\n    FAULT",
}


def found(fields, fault, code, sweep="sweep: 1-3"):
    lines = f"name: t\n{sweep}\n{fields}".replace("FAULT", fault).replace("\n", "\n  ")
    text = job_text(f"tasks:\n- {lines}")
    (diagnostic,) = [entry for entry in read(text).diagnostics if entry.code == code]
    assert [diagnostic.line] == [number for number, line in enumerate(text.splitlines(), 1) if fault in line]
    assert read(text.replace("\n", "\r\n")).diagnostics == read(text).diagnostics
    return diagnostic.excerpt[diagnostic.excerpt_start :][: diagnostic.excerpt_width]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("{{ indx }}", "placeholder"),
        ("{{ vars.none }}", "placeholder"),
        ("{{ 1 // (index - 3) }}", "placeholder"),
        ("{{ tasks.none.items | listfile }}", "placeholder"),
        ("{{ job.scheduledTime }}", "no-schedule"),
    ],
)
def test_a_faulty_placeholder_is_marked(style, fault, code):
    assert found(STYLES[style], fault, code) == fault


def test_other_faults_are_marked():
    assert found(STYLES["literal"], "$*", "suspicious-star") == "*"
    assert found(STYLES["anchored"], "{{ oops", "placeholder") == "{{"
    assert found(STYLES["literal"], "^*", "needless-escape", sweep="") == "^*"
    assert found(STYLES["env"], "$A:more", "unexpanded") == "$A"


def test_of_two_equal_placeholders_the_one_in_the_wrong_place_is_marked():
    fields = "command: |\n  echo {{ item }}\n  echo FAULT\n  echo {{ item }}"
    assert found(fields, "$(( {{ item }} ))", "placeholder", sweep="sweep: {values: [a]}") == "{{ item }}"
