"""Rebuilds the bundled demo faces: neutral and the six basic expressions of 38 rendered people.

Run it as `python -m benchmarks.make_demo`.
"""

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import SIX, STILLS
from fewface.simulations.simulate import DEMO_FACES

PEOPLE = {"train": 24, "validation": 4, "test": 10}

if __name__ == "__main__":
    stills = pq.read_table(STILLS, columns=["image", "subject", "split", "label"])
    people = [
        subject
        for split, count in PEOPLE.items()
        for subject in sorted(set(stills.filter(pc.field("split") == split)["subject"].to_pylist()))[:count]
    ]
    chosen = stills.filter(pc.field("subject").isin(people) & pc.field("label").isin([*SIX, "disgust"]))
    pq.write_table(chosen, DEMO_FACES, compression="zstd")
