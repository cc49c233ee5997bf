"""fewface client ..."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from fewface.cli.label import label as label_faces
from fewface.cli.options import Cropped, Device, Label, LargestFace
from fewface.errors import UserError

if TYPE_CHECKING:
    from fewface.client.store import Source, Store

app = Typer(help="Take part in a federation from this device.", rich_markup_mode=None)
app.command("label")(label_faces)

InviteFile = Annotated[Path, Argument(metavar="INVITE", help="The file from `fewface server invite`.")]
Data = Annotated[
    Path | None,
    Option("--data", metavar="DATA", help="This device's folder or table.  [default: the last run's]"),
]
PolicyFile = Annotated[
    Path | None, Option("--policy", metavar="FILE", help="This device's limits.  [default: in its store]")
]


def _find_source(store: "Store", data: Path | None, **reading: Any) -> "Source | None":
    from fewface.client.store import Source

    if data is not None:
        return Source(data=data.expanduser().absolute(), **reading)
    last, defaults = store.source(), Source(data=Path())
    return last and last.model_copy(update={k: v for k, v in reading.items() if v != getattr(defaults, k)})


def _require(source: "Source | None") -> "Source":
    if source is None:
        raise UserError("This device has not run yet, so its faces are unknown. Name them with --data.")
    return source


@app.command()
def run(
    invite_file: InviteFile,
    data: Data = None,
    label: Label = None,
    cropped: Cropped = None,
    largest_face: LargestFace = False,
    policy: PolicyFile = None,
    device: Device = "auto",
) -> None:
    """Train on this device's faces until the server's run is over."""
    from fewface.cli.stopping import stopping_cleanly
    from fewface.runtime.invite import Invite
    from fewface.runtime.supervisor import Supervisor

    invite = Invite.read(invite_file)
    source = _require(
        _find_source(invite.store, data, label=label, cropped=cropped, largest_face=largest_face)
    )
    with stopping_cleanly("Stopped. The same command rejoins."):
        print(f"Final model: {Supervisor(invite, source, invite.store.policy(policy), device).run()}")


@app.command()
def doctor(
    invite_file: InviteFile,
    data: Data = None,
    label: Label = None,
    cropped: Cropped = None,
    largest_face: LargestFace = False,
    policy: PolicyFile = None,
    device: Device = "auto",
) -> None:
    """Check this device and its way to the server. Exits 1 if a check fails."""
    from fewface.runtime.doctor import examine
    from fewface.runtime.invite import Invite

    invite = Invite.read(invite_file)
    source, failed = (
        _find_source(invite.store, data, label=label, cropped=cropped, largest_face=largest_face),
        False,
    )
    for finding in examine(invite, source, invite.store.policy(policy), device):
        print(f"{finding.verdict:8}{finding.check:16}{finding.detail}", flush=True)
        failed |= finding.verdict == "FAIL"
    raise Exit(int(failed))


@app.command()
def audit(
    invite_file: InviteFile, as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False
) -> None:
    """List every message that this device has sent."""
    from fewface.client import audit
    from fewface.client.store import ELSEWHERE
    from fewface.runtime.invite import Invite

    store = Invite.read(invite_file).store
    entries, nothing = audit.read(store.audit), f"Nothing has been sent from {store.path}. {ELSEWHERE}"
    print(json.dumps(list(entries)) if as_json else "\n".join(audit.render(entries)) or nothing)


@app.command()
def forget(
    invite_file: InviteFile,
    subject: Annotated[
        str, Argument(metavar="SUBJECT", help="As the data's folders or `subject` column name them.")
    ],
) -> None:
    """Remove all that this device derived from one person, and keep them out of later rounds."""
    from fewface.client.forgetting import forget
    from fewface.runtime.invite import Invite

    print(forget(Invite.read(invite_file).store, subject))


@app.command()
def service(
    invite_file: InviteFile,
    data: Data = None,
    label: Label = None,
    cropped: Cropped = None,
    largest_face: LargestFace = False,
    policy: PolicyFile = None,
    device: Device = "auto",
) -> None:
    """Print a systemd unit for `client run`."""
    from fewface.runtime.invite import Invite
    from fewface.runtime.service import describe_service

    source = _require(
        _find_source(
            Invite.read(invite_file).store, data, label=label, cropped=cropped, largest_face=largest_face
        )
    )
    print(describe_service(invite_file, source, policy, device), end="")
