"""Read 45,000 chains from a file of 100 MB, in each layout, in a new process."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

CHAINS, BYTES = 45_000, 100 * 10**6
READ = """
import sys, time, compositional
assert len(compositional.read_chains(sys.argv[1])) == int(sys.argv[2])
print(time.process_time())
"""

Record = dict[str, Any]


def _aliases(name: str) -> tuple[str, ...]:
    """Fifteen, with a flag as Wikidata's countries have. It makes Python's strings wide."""
    return (*(f"{name}, by its name no. {n}" for n in range(14)), "🇳🇿")


def _own(n: int) -> Record:
    return {
        "subject": f"Book {n}",
        "first_hop": "the author of {}",
        "bridge": f"Writer {n}",
        "second_hop": "the city of birth of {}",
        "answer": f"Town {n}",
        "bridge_aliases": "|".join(_aliases(f"Writer {n}")),
        "answer_aliases": "|".join(_aliases(f"Town {n}")),
    }


def _two_hop_fact(n: int) -> Record:
    return {
        "e1.value": f"Book {n}",
        "e2.value": f"Writer {n}",
        "e3.value": f"Town {n}",
        "e2.aliases": str((_aliases(f"Writer {n}"),)),
        "e3.aliases": str((_aliases(f"Town {n}"),)),
        "r1(e1).prompt": f"The author of Book {n} is",
        "r2(e2).prompt": f"Writer {n} was born in the city of",
        "r2(r1(e1)).prompt": f"The author of Book {n} was born in the city of",
        "mu.value": f"the author of Book {n}",
        "fact_comp_type": "birth city of a book's author",
        **{f"other.{column}": f"value {n}" for column in range(60)},
    }


def _mquake(n: int) -> Record:
    triples = [[f"Book {n}", "P50", f"Writer {n}"], [f"Writer {n}", "P19", f"Town {n}"]]
    return {
        "case_id": n,
        "single_hops": [{"answer": t[2], "answer_alias": _aliases(t[2])} for t in triples],
        "orig": {"triples": triples, "triples_labeled": triples},
    }


def _musique(n: int) -> Record:
    steps = {f"Book {n} >> author": f"Writer {n}", "Where was #1 born?": f"Town {n}"}
    return {
        "question": f"Where was the author of Book {n} born?",
        "answer": f"Town {n}",
        "answer_aliases": _aliases(f"Town {n}"),
        "question_decomposition": [{"question": q, "answer": a} for q, a in steps.items()],
    }


FILES: dict[str, Callable[[int], Record]] = {
    "own.csv": _own,
    "TwoHopFact.csv": _two_hop_fact,
    "MuSiQue.jsonl": _musique,
    "MQuAKE.json": _mquake,
}


def write(path: Path, record: Callable[[int], Record]) -> None:
    """A field of notes makes up the size."""
    notes = ""
    for _ in range(2):
        records = (record(n) | {"notes": notes} for n in range(CHAINS))
        with path.open("w", encoding="utf-8", newline="") as file:
            if path.suffix == ".csv":
                table = csv.DictWriter(file, [*record(0), "notes"])
                table.writeheader()
                table.writerows(records)
            elif path.suffix == ".jsonl":
                file.writelines(json.dumps(each, ensure_ascii=False) + "\n" for each in records)
            else:
                file.write(json.dumps(list(records), ensure_ascii=False))
        notes = "x" * ((BYTES - path.stat().st_size) // CHAINS + 1)


def measure(path: Path) -> str:
    start, peak = time.perf_counter(), 0
    child = psutil.Popen([sys.executable, "-c", READ, path, str(CHAINS)], stdout=subprocess.PIPE)
    while child.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, child.memory_info().rss)
        time.sleep(0.02)
    took, cpu = time.perf_counter() - start, float(child.communicate()[0])
    size = path.stat().st_size / 1e6
    return f"{path.name:15}{size:4.0f} MB {took:5.1f} s, {cpu:4.1f} s of CPU, {peak / 1e9:.2f} GB"


def run(_: object, brief: bool) -> None:
    for name, record in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, name), record)
            for _ in range(1 if brief else 3):
                print(measure(path), flush=True)
