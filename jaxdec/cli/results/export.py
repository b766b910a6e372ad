"""Stored runs as one CSV file."""

import dataclasses
from pathlib import Path

from jaxdec.analysis.typesetting import spreadsheet_text
from jaxdec.results.summary import ByClass
from jaxdec.storage.files import replacing


def write_csv(stored: ByClass, path: Path) -> int:
    """Writes the runs, and returns the number of rows. What a learner lacks is left empty."""
    import pandas

    frames = []
    for title, results in stored.items():
        for name, runs in results.items():
            policies = runs.policy_names and tuple(map(spreadsheet_text, runs.policy_names))
            frame = dataclasses.replace(runs, policy_names=policies).to_frame()
            frame.insert(0, "learner", spreadsheet_text(name))
            if title is not None:
                frame.insert(0, "class", spreadsheet_text(title))
            frames.append(frame)
    table = pandas.concat(frames)
    with replacing(path) as file:
        table.to_csv(file, index=False, lineterminator="\r\n")
    return len(table)
