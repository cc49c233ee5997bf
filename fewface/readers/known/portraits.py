"""JAFFE and KDEF: posed portraits whose names give the subject and the expression."""

from fewface.readers.images import IMAGES
from fewface.readers.listing import Listing
from fewface.readers.tree import Tree

CLASSES = {
    **{"AN": "anger", "DI": "disgust", "FE": "fear", "AF": "fear", "HA": "happiness"},
    **{"NE": "neutral", "SA": "sadness", "SU": "surprise"},
}
CODE = f"(?P<code>{'|'.join(CLASSES)})"
NAMES = {
    "JAFFE": rf"(?P<subject>[A-Z]{{2}})\.{CODE}\d\.\d+\.\w+",
    # The first letter is the sitting: AF01 and BF01 are one person.
    "KDEF": rf"[AB](?P<subject>[FM]\d\d){CODE}(FL|HL|S|HR|FR)\.\w+",
}


def recognise(tree: Tree) -> Listing | None:
    for layout, pattern in NAMES.items():
        rows = [
            {
                "path": folder + file[0],
                "subject": file["subject"].upper(),
                "label": CLASSES[file["code"].upper()],
            }
            for folder, file in tree.files(name=pattern)
            if file[0].lower().endswith(IMAGES)
        ]
        others = (
            {path for path in tree.find() if path.lower().endswith(IMAGES)} - {r["path"] for r in rows}
            if rows
            else ()
        )
        # If they were sorted into splits, or mixed with other photos, the folders count instead.
        if rows and len(others) <= len(rows) / 4 and not tree.find(r"(train|test)(/.*)?"):
            listing = Listing.of_rows(tree.root, rows, layout)
            if others:
                listing.notes.append(
                    f"Left out {len(others)} not named as {layout}'s are, such as {min(others)}."
                )
            return listing
    return None
