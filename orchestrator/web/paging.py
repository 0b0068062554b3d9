"""One page of a long list."""

from dataclasses import dataclass

from aiohttp import web

from orchestrator.web import params


@dataclass(frozen=True)
class Paging:
    number: int  # from 1
    size: int
    total: int
    parameter: str = "page"  # the one in the address that holds `number`

    @property
    def last(self) -> int:
        return max(-(-self.total // self.size), 1)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.size

    @property
    def span(self) -> slice:
        return slice(self.start, min(self.start + self.size, self.total))


def paging(request: web.Request, size: int, total: int, parameter: str = "page") -> Paging:
    """Returns the page that the request asks for, or the last one if the list has shrunk since."""
    number = min(params.number(request, parameter, 1, least=1), Paging(1, size, total).last)
    return Paging(number, size, total, parameter)
