"""A device's floor, applied to its faces: which labels a round may use, and which objectives may train."""

import logging
from collections import Counter

from fewface.faces.container import UNLABELLED, Faces
from fewface.objective import Objective
from fewface.policy import Floor
from fewface.refusals import Refusal, Refused

log = logging.getLogger(__name__)


def without_odd_labels(faces: Faces, classes: list[str], floor: Floor) -> Faces:
    """A few faces among many of one other class make up most of an update, and can be rebuilt from it."""
    labels = faces.codes("label", classes).numpy()
    labelled = labels != UNLABELLED
    distinct = set(zip(labels[labelled], faces.select(labelled).fingerprints(), strict=True))
    if not distinct:
        return faces
    [(commonest, many)] = Counter(sorted(label for label, _ in distinct)).most_common(1)
    few = len(distinct) - many
    if not 0 < few < min(floor.faces, many / 2):
        return faces
    log.info(
        "All but %d labelled faces are '%s'. Those few would stand out in an update, so they count as "
        "unlabelled until there are %d (floor.faces), or half as many.",
        *(few, classes[commonest], floor.faces),
    )
    return faces.without_labels(labelled & (labels != commonest))


def with_enough_faces(objectives: dict[str, Objective], faces: Faces, floor: Floor) -> dict[str, Objective]:
    """Those of the `objectives` that have begun on enough distinct faces."""
    prints = faces.fingerprints()
    drawing = [name for name, objective in objectives.items() if objective.draws_faces]
    short = [name for name in drawing if len(set(prints[objectives[name].rows.numpy()])) < floor.faces]
    detail = f"Fewer than {floor.faces} distinct faces (floor.faces) suit: {', '.join(short)}."
    if short == drawing:
        raise Refused(Refusal.TOO_FEW_FACES, detail)
    if short:
        log.info("%s The other objectives train.", detail)
    return {name: objective for name, objective in objectives.items() if name not in short}
