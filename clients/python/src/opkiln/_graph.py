"""A graph as a call sends it: whole at first, and then by its hash."""

import re
from collections.abc import Mapping

from opkiln._errors import Error
from opkiln.v1 import kiln_pb2

_ROUTED_NODES = 12


class Graph:
    """Every server gives a graph the same hash, so all clients and threads may share this.

    Attributes:
        hash: Empty until a server has reported it.
        route: Its first operators. Graphs with the same ones tend to share their kernels.
        soc: The SoC that it was traced for, if the traced function asked for that.
        places: The file and line that made each node.
    """

    def __init__(
        self, message: kiln_pb2.Graph, places: Mapping[str, str] | None = None, soc: str = ""
    ) -> None:
        self.message = message
        self.hash = ""
        self.route = ".".join(node.op for node in message.nodes[:_ROUTED_NODES])
        self.soc = soc
        self.places = places or {}

    def add_source_line(self, error: Error) -> None:
        """Puts the line that made a node in front of the server's complaint about that node."""
        named = re.match(r'\w+ "([^"]+)"', error.message)
        if named and (place := self.places.get(named[1])):
            error.message = f"{place}: {error.message}"
            error.args = (error.code, error.message, error.retry_after)
