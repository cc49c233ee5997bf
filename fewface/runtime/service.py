"""A systemd unit that keeps a device's client running."""

import getpass
import json
import sys
from pathlib import Path

from fewface.client.store import HOME_VARIABLE, Source
from fewface.runtime.invite import Invite

UNIT = """\
# Save as /etc/systemd/system/fewface.service, then: sudo systemctl enable --now fewface
[Unit]
Description=fewface client {name}
Wants=network-online.target
After=network-online.target time-sync.target

[Service]
User={user}
Environment={home}
ExecStart={command}
# The client ends with each run, and comes back to wait for the next.
Restart=always
RestartSec=20
SuccessExitStatus=130
Nice=10
NoNewPrivileges=yes
ProtectSystem=full

[Install]
WantedBy=multi-user.target
"""


def describe_service(invite_file: Path, source: Source, policy: Path | None, device: str) -> str:
    invite = Invite.read(invite_file)
    command = [
        sys.executable,
        "-m",
        "fewface",
        "client",
        "run",
        invite_file.absolute(),
        "--data",
        source.data,
    ]
    command += ["--label", source.label] if source.label else []
    command += {None: [], True: ["--cropped"], False: ["--no-cropped"]}[source.cropped]
    command += ["--largest-face"] if source.largest_face else []
    command += ["--policy", policy.absolute()] if policy else []
    command += ["--device", device] if device != "auto" else []
    return UNIT.format(
        name=invite.name,
        user=getpass.getuser(),
        home=_quote(f"{HOME_VARIABLE}={invite.store.path.parent}"),
        command=" ".join(_quote(str(word)).replace("$", "$$") for word in command),
    )


def _quote(word: str) -> str:
    """systemd reads C-style escapes inside quotes, and expands % everywhere."""
    plain = all(letter.isalnum() or letter in "/-_.=" for letter in word)
    return word if plain else json.dumps(word, ensure_ascii=False).replace("%", "%%")
