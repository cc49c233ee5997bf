"""Sending a round's task to its clients, and taking their replies one at a time."""

import time
from collections.abc import Iterator, Sequence

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fewface.messages import TRAIN
from fewface.recipe import Transport

POLL_SECONDS = 0.05


class Exchange:
    """`live` clients are real devices, which come and go. Simulated ones are always waited for."""

    def __init__(self, grid: Grid, transport: Transport, live: bool) -> None:
        self.grid, self.transport, self.live = grid, transport, live
        self.nodes: dict[str, int] = {}

    def wait_for_clients(self) -> list[str]:
        """The names of the clients at hand, sorted, once they make a quorum."""
        while True:
            self.nodes = {node.name: node.node_id for node in self.grid.get_nodes()}
            if not self.live or len(self.nodes) >= self.transport.quorum:
                return sorted(self.nodes)
            time.sleep(POLL_SECONDS)

    def ask(
        self, names: Sequence[str], content: RecordDict, round_number: int
    ) -> Iterator[tuple[str, Message | None]]:
        """Replies in the order of `names`; None for one that missed the deadline.

        The grid holds a reply until it is pulled, so the server has one in memory at a time.
        """
        ttl = self.transport.deadline if self.live else None
        deadline = time.monotonic() + (ttl or float("inf"))
        messages = [
            Message(content, self.nodes[n], TRAIN, ttl=ttl, group_id=str(round_number)) for n in names
        ]
        for name, message_id in zip(names, list(self.grid.push_messages(messages)), strict=True):
            while (
                not (replies := list(self.grid.pull_messages([message_id]))) and time.monotonic() < deadline
            ):
                time.sleep(POLL_SECONDS)
            yield name, replies[0] if replies else None

    def should_repeat(self, answered: int) -> bool:
        """Whether a round fell short of its quorum and is worth trying again."""
        if not self.live or answered >= self.transport.quorum:
            return False
        time.sleep(1)
        return True
