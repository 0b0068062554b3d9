"""The expansions that `expand` prints."""

from orchestrator.controller.expansion import Expansion, expansions

__all__ = ["Expansion", "expansions"]
