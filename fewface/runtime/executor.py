"""The child process that holds the faces and runs the installed ClientApp. It cannot use the network."""

import logging
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from fewface.client.device import Device, describe_faces
from fewface.client.policy import Policy
from fewface.client.store import Source, Store
from fewface.hardware import choose_device
from fewface.methods import load_plugins
from fewface.progress import note
from fewface.runtime import wire
from fewface.runtime.children import SIGNAL, allow_only


def main(pipe: Connection, name: str, store: str, source: Any, policy: Any, device: str, first: bool) -> None:
    ours = Device(name, Store(Path(store)), Source(**source), Policy(**policy), choose_device(device))
    torch.set_num_threads(ours.policy.threads)
    logging.getLogger("fewface").addHandler(logging.StreamHandler())
    logging.getLogger("fewface").setLevel(logging.INFO)
    load_plugins(ours.policy.plugins)
    if first:
        # Mistakes in the data show now, and the face detector is fetched if photos need it.
        note(describe_faces(ours.survey()))
    if budget := ours.describe_budget():
        note(budget)
    allow_only(None)
    pipe.send_bytes(SIGNAL)
    while True:
        pipe.send_bytes(wire.to_bytes(ours.answer(wire.from_bytes(pipe.recv_bytes()))))
