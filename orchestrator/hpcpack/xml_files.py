"""XML to elements and back. Namespaces and the letter case of names mean nothing."""

import json
import re
from typing import IO
from xml.etree import ElementTree
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from orchestrator.hpcpack.elements import Element
from orchestrator.manifest.reading import read_within_limit
from orchestrator.manifest.yaml_tree import MAX_FILE_SIZE
from orchestrator.model.errors import UserError

NAMESPACE = "http://schemas.microsoft.com/HPCS2008R2/scheduler/"

_ROOTS = {tag.lower(): tag for tag in ("Job", "Task", "JobTemplate")}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def read_xml(path: str, stream: IO[bytes]) -> Element:
    return element_from(path, parse_xml(path, read_within_limit(stream)))


def element_from(path: str, root: ElementTree.Element) -> Element:
    if tag_of(root) not in _ROOTS:
        what = "node templates cannot be imported; write a NodeTemplate" if "node" in tag_of(root) else ""
        message = f"{path}: its root is <{_local(root.tag)[:80]}>, not <Job>, <Task> or <JobTemplate>"
        raise UserError(message, what or "export a job, a task or a job template from HPC Pack")
    return _read(root, Element(_ROOTS[tag_of(root)], f"{path}: "))


def parse_xml(path: str, data: bytes) -> ElementTree.Element:
    if len(data) > MAX_FILE_SIZE:
        raise UserError(f"{path} is larger than {MAX_FILE_SIZE // 2**20} MiB", "use sweeps, or split the job")
    try:
        # Not by its declaration, which .NET and PowerShell often leave naming another encoding.
        text = data.decode(json.detect_encoding(data))
        return fromstring(text.lstrip(), forbid_dtd=True)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 or UTF-16 text", "save it as UTF-8") from None
    except DefusedXmlException:
        raise UserError(f"{path} has a DTD or declares entities, which is refused", "remove its <!DOCTYPE>") from None
    except ElementTree.ParseError as error:
        line, column = error.position
        line += text[: len(text) - len(text.lstrip())].count("\n")
        message = f"{path}:{line}:{column + 1}: malformed XML: {ErrorString(error.code)}"
        raise UserError(message, 'close every tag and quote; in a value, write & < " as &amp; &lt; &quot;') from None


def _read(node: ElementTree.Element, element: Element) -> Element:
    for qualified, text in node.attrib.items():
        if (name := _local(qualified)) in element and element.text(name) != text:
            raise element.error(f"{name} is given twice, in two spellings", "keep one")
        if "XMLSchema" not in qualified:
            element.put(name, text)
    for child in node:
        match element.tag, tag_of(child):
            case "Job", "tasks":
                for task in _children(child, "task", element):
                    _add_child(element, "Task", "task", task)
            case "JobTemplate", "templateitem":
                _add_child(element, "TemplateItem", "item", child)
            case "Job" | "Task", "environmentvariables":
                element.env |= dict(map(pair_of, _children(child, "variable", element)))
            case "Job" | "Task", "customproperties" | "extendedterms":
                element.terms |= dict(map(pair_of, _children(child, "term", element)))
            case "Job", "dependencies":
                for parent in _children(child, "parent", element):
                    for group in (_part(one, "groupid").strip() for one in _children(parent, "child", element)):
                        element.parent_groups.setdefault(group, []).append(_part(parent, "groupid").strip())
            case _:
                _skip(child, element)
    return element


def _add_child(element: Element, tag: str, noun: str, node: ElementTree.Element) -> None:
    name = (_part(node, "name") or _part(node, "propertyname"))[:80]
    where = f"{element.where}{noun} {len(element.children) + 1}" + (f' ("{name}"): ' if name else ": ")
    element.children.append(_read(node, Element(tag, where, warnings=element.warnings)))


def _children(node: ElementTree.Element, tag: str, element: Element) -> list[ElementTree.Element]:
    for other in (child for child in node if tag_of(child) != tag):
        _skip(other, element)
    return [child for child in node if tag_of(child) == tag]


def _skip(node: ElementTree.Element, element: Element) -> None:
    if len(node) or node.attrib or (node.text or "").strip():
        element.warn(f"<{_local(node.tag)[:80]}> cannot be carried over, and is left out")


def pair_of(node: ElementTree.Element) -> tuple[str, str]:
    return _part(node, "name").strip(), _part(node, "value")


def _part(node: ElementTree.Element, name: str) -> str:
    """Returns the text of an attribute or a child with this name, since files have both forms."""
    texts = [text for key, text in node.attrib.items() if _local(key).lower() == name]
    return next(iter(texts or (child.text or "" for child in node if tag_of(child) == name)), "")


def _local(qualified: str) -> str:
    return qualified.rpartition("}")[2]


def tag_of(node: ElementTree.Element) -> str:
    return _local(node.tag).lower()


def write_xml(element: Element) -> bytes:
    root = _write(element)
    root.set("xmlns", NAMESPACE)
    ElementTree.indent(root, "    ")
    return serialized(root)


def serialized(root: ElementTree.Element) -> bytes:
    """Returns a tree as a document, in which each character that XML cannot hold is replaced."""
    text = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode")).replace("\r", "&#13;")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _write(element: Element) -> ElementTree.Element:
    node = ElementTree.Element(element.tag, {"Version": "3.000"} | element.attributes())
    if element.tag == "Job":
        ElementTree.SubElement(node, "Dependencies")
        ElementTree.SubElement(node, "Tasks").extend([_write(task) for task in element.children])
    for list_tag, tag, pairs in (
        ("EnvironmentVariables", "Variable", element.env),
        ("CustomProperties", "Term", element.terms),
    ):
        entries = ElementTree.SubElement(node, list_tag) if pairs else node
        for name, value in pairs.items():
            entry = ElementTree.SubElement(entries, tag)
            ElementTree.SubElement(entry, "Name").text = name
            ElementTree.SubElement(entry, "Value").text = value
    return node
