"""Compare `parse` with the authors' targets. Give it folders in their layout.

Where the logical forms differ, the authors' has lost its verbs, as it does after "guessed that".
The particles differ through the choice of Japanese verb, and never through word order: some of the
authors' verbs hold a particle, or mark their object with が or に, where all of ours take を.
"""

import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

from compositional import InputError, parse

PER_FILE = 2000


def particles(japanese: str) -> list[str]:
    """The case particles, less those after こと, which closes a clause and is no noun."""
    text = re.sub("こと [をに]", "", japanese.replace("に よっ て", "によって"))
    return [word for word in text.split() if word in ("が", "を", "に", "によって")]


def relation(ours: list[str], theirs: list[str]) -> str:
    rest = iter(theirs)
    if ours == theirs:
        return "the same"
    if all(particle in rest for particle in ours):
        return "ours in order, and more"
    return "ours in another order" if sorted(ours) == sorted(theirs) else "another particle"


def main(folders: list[str]) -> None:
    counts: Counter[str] = Counter()
    examples = defaultdict(list)
    for path in sorted(p for folder in folders for p in Path(folder).glob("[gt]e*_en.txt")):
        files = [path.with_name(path.name.replace("_en", end)) for end in ("_en", "_ja", "_lf")]
        english, japanese, forms = (
            file.read_text(encoding="utf-8").splitlines() if file.exists() else [] for file in files
        )
        for at, line in enumerate(english[:PER_FILE]):
            try:
                sentence = parse(line)
            except InputError as error:
                counts["sentences: " + ("outside" if "lexicon" in str(error) else "no parse")] += 1
                continue
            found = ["sentences: parsed"]
            found += ["particles: " + relation(*map(particles, (sentence.japanese, japanese[at])))]
            if forms:
                same = sentence.logical_form == forms[at].strip()
                found += [f"logical forms: {'the same' if same else 'different'}"]
            counts.update(found)
            for name in found:
                examples[name].append(f"{sentence.english} {japanese[at].replace(' ', '')}")
    for name, count in sorted(counts.items()):
        print(f"{count:6} {name}")
        if not name.endswith(("the same", "parsed")):
            print("".join(f"         {example}\n" for example in examples[name][:12]), end="")


if __name__ == "__main__":
    main(sys.argv[1:])
