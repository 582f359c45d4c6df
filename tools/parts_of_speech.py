"""Record what it costs a pretrained model to lose its parts of speech.

    python tools/parts_of_speech.py dev.tsv HuggingFaceTB/SmolLM2-135M

The file has a line for each sentence: its words, a tab, and each word's universal part of speech,
with spaces between the words and between the tags. Ours had the 1,482 sentences in the development
set of the English Web Treebank that have five words or more, and no address or long number.
"""

import sys
from pathlib import Path

import typer
from record import _origin

from compositional import InputError, load
from compositional.papers import recordings
from compositional.papers.pretrained import parts_of_speech


def main(
    tagged: Path,
    model: str,
    seed: int = 0,
    out: Path = parts_of_speech.FOLDER,
    device: str = "auto",
    dtype: str = "auto",
) -> None:
    command, commit = _origin(tagged)
    try:
        found = parts_of_speech.compute(load(model, device=device, dtype=dtype), tagged, seed)
    except InputError as error:
        sys.exit(str(error))
    name = f"{Path(model).name.lower()}-seed-{seed}"
    found.record(out / name / recordings.RUN_FILE, command, commit)


if __name__ == "__main__":
    typer.run(main)
