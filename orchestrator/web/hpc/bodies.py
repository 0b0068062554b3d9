"""The bodies of requests and answers, in JSON and in the XML of .NET's data contracts."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import msgspec
from aiohttp import web
from msgspec import Struct

from orchestrator.hpcpack.elements import Element
from orchestrator.hpcpack.xml_files import element_from, pair_of, parse_xml, serialized, tag_of
from orchestrator.model.errors import BadRequest

_BODY = "the request"  # stands where a file's path would in a message
_COMMON = "http://schemas.microsoft.com/HPCS2008R2/common"
_PRIMITIVES = "http://schemas.microsoft.com/2003/10/Serialization/"
_ARRAYS = f"{_PRIMITIVES}Arrays"
_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"
_FORMATS = {f"{kind}/{name}": name for kind in ("application", "text") for name in ("json", "xml")}
_PROPERTIES_REMEDY = 'send a list such as [{"Name": "Priority", "Value": "Highest"}], or an <ArrayOfProperty>'


class Contract(Struct, rename="pascal"):
    """A part of an answer. Its class's name is its tag in XML."""


class Property(Contract):
    name: str
    value: str


class Object(Contract):
    properties: list[Property]


class HpcWebServiceFault(Contract):
    code: int
    message: str
    values: None = None


class Array(NamedTuple):
    """A list, with the type of its items, which XML names even if there are none."""

    of: type[Contract] | type[str]
    items: list[Any]


Body = int | str | Contract | Array


def properties(values: Mapping[str, str]) -> Array:
    return Array(Property, [Property(name, value) for name, value in values.items()])


def objects(rows: Iterable[Mapping[str, str]]) -> Array:
    return Array(Object, [Object(properties(row).items) for row in rows])


def response(request: web.Request, body: Body, status: int = 200) -> web.Response:
    if _wants_xml(request):
        return xml_response(serialized(_xml_root(body)), status)
    data = msgspec.json.encode(body.items if isinstance(body, Array) else body)
    return web.Response(body=data, status=status, content_type="application/json", charset="utf-8")


def xml_response(document: bytes, status: int = 200) -> web.Response:
    return web.Response(body=document, status=status, content_type="application/xml", charset="utf-8")


def fault(request: web.Request, status: int, message: str, remedy: str = "") -> web.Response:
    text = f"{message}; {remedy}" if remedy else message
    return response(request, HpcWebServiceFault(status, text.encode(errors="replace").decode()), status)


def _wants_xml(request: web.Request) -> bool:
    """Says whether to answer in XML, by `Accept` or, if that names neither format, by the format of the request."""
    qualities: dict[str, float] = {}
    for entry in request.headers.get("Accept", "").lower().split(","):
        media_type, _, parameters = entry.partition(";")
        quality = re.search(r"\bq=([01](?:\.[0-9]*)?)", parameters)
        if (name := _FORMATS.get(media_type.strip())) is not None:
            qualities.setdefault(name, float(quality[1]) if quality else 1)
    if not qualities:
        return request.content_type.endswith("xml")
    return max(qualities, key=qualities.__getitem__) == "xml"


def _xml_root(body: Body) -> ElementTree.Element:
    if isinstance(body, Array) and body.of is str:
        root = ElementTree.Element("ArrayOfstring", xmlns=_ARRAYS)
        for text in body.items:
            ElementTree.SubElement(root, "string").text = text
        return root
    if isinstance(body, Array):
        root = _xml_of(f"ArrayOf{body.of.__name__}", body.items)
    elif isinstance(body, Contract):
        root = _xml_of(type(body).__name__, body)
    else:
        root = _xml_of("int" if isinstance(body, int) else "string", body)
    root.attrib |= {"xmlns": _PRIMITIVES} if isinstance(body, int | str) else {"xmlns": _COMMON, "xmlns:i": _INSTANCE}
    return root


def _xml_of(tag: str, value: object) -> ElementTree.Element:
    node = ElementTree.Element(tag)
    if isinstance(value, Contract):
        # .NET skips a member that is not in alphabetical order.
        members = sorted(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
        node.extend([_xml_of(name, member) for name, member in members])
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, str):
                ElementTree.SubElement(node, "string", xmlns=_ARRAYS).text = item
            else:
                node.append(_xml_of(type(item).__name__, item))
    elif value is None:
        node.set("i:nil", "true")
    else:
        node.text = str(value).lower() if isinstance(value, bool) else str(value)
    return node


def read_properties(body: bytes, is_xml: bool) -> list[tuple[str, str]]:
    """Returns the names and values in a list of properties. An empty body is an empty list."""
    match _parsed(body, is_xml):
        case None:
            return []
        case ElementTree.Element() as root if tag_of(root) == "arrayofproperty":
            pairs = [pair_of(child) for child in root]
        case list(entries) if all(isinstance(entry, dict) for entry in entries):
            pairs = [_pair_in_json(entry) for entry in entries]
        case _:
            raise BadRequest("the request is not a list of properties", _PROPERTIES_REMEDY)
    if not all(name for name, _ in pairs):
        raise BadRequest("a property has no name", _PROPERTIES_REMEDY)
    return pairs


def read_message(body: bytes, is_xml: bool, is_plain_text: bool) -> str:
    if is_plain_text:
        return body.decode(errors="replace")
    match _parsed(body, is_xml):
        case None:
            return ""
        case str(text):
            return text
    raise BadRequest("the request is not a message", 'send a string such as "not needed", or nothing')


def read_job_file(body: bytes, is_xml: bool) -> Element:
    """Reads job XML, whether it comes as it is or inside a string."""
    match _parsed(body, is_xml):
        case str(text):
            element = element_from(_BODY, parse_xml(_BODY, text.encode()))
        case ElementTree.Element() as root:
            element = element_from(_BODY, root)
        case _:
            raise BadRequest("the request holds no job XML", "send it as a JSON string, or as application/xml")
    if element.tag == "JobTemplate":
        raise BadRequest("this is a job template, not a job", "import it into the watched folder")
    return element


def _parsed(body: bytes, is_xml: bool) -> object:
    """Returns a body as JSON data or as a tree. In either format a string is a `str`, and nothing is None."""
    if not body.strip():
        return None
    if is_xml:
        root = parse_xml(_BODY, body)
        return (root.text or "") if tag_of(root) == "string" else root
    try:
        data = msgspec.json.decode(body.decode("utf-8-sig"))
    except UnicodeError:
        raise BadRequest("the request is not UTF-8 text", "send it as application/json; charset=utf-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(f"the request is not JSON: {error}", "for XML, send Content-Type: application/xml") from None
    return None if data in ({}, [], "") else data  # clients send any of these for no body


def _pair_in_json(entry: dict[str, object]) -> tuple[str, str]:
    members = {key.lower(): member for key, member in entry.items()}
    name = members.get("name")
    value = members.get("value")
    if not isinstance(name, str) or isinstance(value, list | dict):
        raise BadRequest("a property must have a name and one value", _PROPERTIES_REMEDY)
    return name.strip(), "" if value is None else str(value)
