"""A trained model with its subnetwork, and the file that stores the two."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError

from compositional.errors import InputError
from compositional.files import read_tensors, write_tensors
from compositional.hardware import choose
from compositional.seq2seq.batches import Vocabulary
from compositional.seq2seq.evaluation import greedy
from compositional.seq2seq.masks import Mask
from compositional.seq2seq.transformer import Architecture, Transformer

FORMAT = "compositional.run"
FORMAT_VERSION = 1
MODELS = ("base", "subnetwork")


@dataclass(frozen=True, eq=False)
class Run:
    """The base model for one task and seed, and its subnetwork for one pattern."""

    task: str
    pattern: str
    seed: int
    model: Transformer
    mask: Mask

    def __repr__(self) -> str:
        return f"Run(task={self.task!r}, pattern={self.pattern!r}, seed={self.seed})"

    def acting_as(self, model: str) -> AbstractContextManager[None]:
        """Inside this context, `self.model` is the "base" model or the "subnetwork"."""
        if model not in MODELS:
            raise InputError(f"There is no model {model!r}. Use base or subnetwork.")
        return self.mask.applied(self.model) if model == "subnetwork" else nullcontext()

    def output(self, sentence: str, model: str = "base") -> str:
        """Decode greedily. The sentence's tokens are parted by spaces, as in the training data."""
        if not sentence.split():
            raise InputError("The sentence is empty.")
        if unknown := [word for word in sentence.split() if word not in self.model.source.words]:
            raise InputError(
                f"The model was not trained on {', '.join(map(repr, unknown))}. Letter case"
                ' matters, and the full stop is a token of its own: "Emma ran ."'
            )
        with self.acting_as(model):
            return greedy(self.model, sentence)

    def save(self, path: str | Path) -> None:
        tensors = {f"weights.{name}": value for name, value in self.model.state_dict().items()}
        tensors |= {f"mask.{name}": value for name, value in self.mask.keep.items()}
        record = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "task": self.task,
            "pattern": self.pattern,
            "seed": self.seed,
            "architecture": asdict(self.model.size),
            "source_words": self.model.source.words,
            "target_words": self.model.target.words,
            "mask_step": self.mask.step,
            "mask_history": self.mask.history,
        }
        write_tensors(Path(path), tensors, record)

    @classmethod
    def load(cls, path: str | Path, device: str = "auto") -> "Run":
        """Open a file that `generalize` or `save` wrote."""
        try:
            tensors, record = read_tensors(Path(path))
        except (OSError, SafetensorError) as error:
            raise InputError(f"{path} cannot be read as a run: {error}") from None
        if record.get("format") != FORMAT:
            raise InputError(f"{path} is a safetensors file, but not a run of this package.")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} is from a later release. Upgrade compositional to open it.")

        def part(prefix: str) -> dict:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        source, target = Vocabulary(record["source_words"]), Vocabulary(record["target_words"])
        model = Transformer(Architecture(**record["architecture"]), source, target)
        model.load_state_dict(part("weights."))
        model.to(choose(device).device).eval().requires_grad_(False)
        mask = Mask(part("mask."), record["mask_step"], record["mask_history"])
        return cls(record["task"], record["pattern"], record["seed"], model, mask)
