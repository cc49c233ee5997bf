"""Sending a round's task to its clients, and taking their replies one at a time."""

import time
from collections.abc import Iterator, Sequence

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fewface.errors import UserError
from fewface.messages import TRAIN
from fewface.progress import note
from fewface.recipe import Transport
from fewface.refusals import Refusal, explain

POLL_SECONDS = 0.02
# Seconds before each new try at a round that devices refused. After the last, the run stops and says why.
PAUSES = (1, 2, 4, 8, 16)


class Exchange:
    """`live` clients are real devices, which come and go. Simulated ones are always waited for."""

    def __init__(self, grid: Grid, transport: Transport, live: bool) -> None:
        self.grid, self.transport, self.live = grid, transport, live
        self.nodes: dict[str, int] = {}
        self._asked = self._refused_tries = 0
        self._refusals: dict[str, int] = {}

    def clients(self) -> list[str]:
        """The names of the clients at hand, sorted."""
        self.nodes = {node.name: node.node_id for node in self.grid.get_nodes()}
        return sorted(self.nodes)

    def wait_for_clients(self) -> list[str]:
        """The same, once they make a quorum."""
        if len(self.clients()) < self.transport.quorum and self.live:
            note(f"Waiting: {len(self.nodes)} devices are here, and the quorum is {self.transport.quorum}.")
            while len(self.clients()) < self.transport.quorum:
                time.sleep(0.2)
        return sorted(self.nodes)

    def ask(
        self, names: Sequence[str], content: RecordDict, round_: int | str, kind: str = TRAIN
    ) -> Iterator[tuple[str, Message | None]]:
        """Replies in the order of `names`; None for one that missed the deadline.

        The grid holds a reply until it is pulled, so the server has one decoded at a time.
        """
        ttl = self.transport.deadline if self.live else None
        deadline = time.monotonic() + (ttl or float("inf"))
        self._asked, self._refusals = len(names), {}
        messages = [Message(content, self.nodes[name], kind, ttl=ttl, group_id=str(round_)) for name in names]
        for name, message_id in zip(names, list(self.grid.push_messages(messages)), strict=True):
            reply = self._wait_for_reply(message_id, deadline)
            if reply is not None and reply.has_error() and reply.error.code in list(Refusal):
                self._refusals[name] = reply.error.code
            yield name, reply

    def _wait_for_reply(self, message_id: str, deadline: float) -> Message | None:
        while not (replies := list(self.grid.pull_messages([message_id]))) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return replies[0] if replies else None

    def should_repeat(self, answered: int) -> bool:
        """Whether a round missed its quorum. Absent devices are waited for; those that refuse, not long."""
        quorum = min(self.transport.quorum, self._asked)
        if not self.live or answered >= quorum:
            self._refused_tries = 0
            return False
        refused = {name: code for name, code in self._refusals.items() if code != Refusal.NOTHING_TO_LEARN}
        if self._refused_tries == len(PAUSES):
            reasons = "".join(f"\n  {name}: {explain(code)}" for name, code in list(refused.items())[:10])
            raise UserError(
                f"Too few devices will train for a quorum of {quorum}.{reasons}\n"
                "Mend that, and repeat the command to go on from the last finished round."
            )
        note(f"{answered} devices answered, short of the quorum of {quorum}. The round will be tried again.")
        time.sleep(PAUSES[self._refused_tries])
        self._refused_tries = self._refused_tries + 1 if self._asked - len(refused) < quorum else 0
        return True
