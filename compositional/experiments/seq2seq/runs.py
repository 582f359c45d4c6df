"""A trained model with its subnetwork, and the file that stores the two."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from compositional.core import arguments
from compositional.core.files import Tensors, read_tensors, write_tensors
from compositional.core.hardware import Device, choose
from compositional.core.intervals import Interval, proportion
from compositional.core.modes import usual_modes
from compositional.core.progress import say
from compositional.core.versions import VERSIONS, check_version
from compositional.data.pairs import Pair
from compositional.data.pairs.labels import CONTROLS, ERASURES, classed, labelled
from compositional.data.pairs.reading import MAX_TOKENS
from compositional.errors import InputError
from compositional.methods.masks import Mask
from compositional.methods.scrubbing import Encoded, Erasers, fit_erasers
from compositional.models.seq2seq.batches import Vocabulary
from compositional.models.seq2seq.decoding import decode
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Architecture, Transformer

FORMAT = "compositional.run"
MODELS = ("base", "subnetwork")
MAX_BEAM = 100
OUTPUT_PER_SOURCE_TOKEN = 20  # At most. It stops a model that repeats itself.


@dataclass(frozen=True, eq=False)
class Run:
    """The base model for one task and seed, and its subnetwork for one pattern.

    - `model`: the base model, a frozen `torch.nn.Module`.
    - `mask`: has `keep`, a Boolean tensor for each matrix, and `kept`, the share of weights.

    An argument named `model` is "base" or "subnetwork", and `erasers` are from `fit_erasers`.
    The [walk-through for your own pairs](pairs.md) uses most of what follows.
    """

    task: str
    pattern: str
    seed: int
    model: Transformer
    mask: Mask
    # The weights that each open `acting_as` began with. The first are the base model's.
    _saved_weights: list[Tensors] = field(default_factory=list, init=False)

    def __repr__(self) -> str:
        return f"Run(task={self.task!r}, pattern={self.pattern!r}, seed={self.seed})"

    @contextmanager
    def acting_as(self, model: str, erasers: Erasers | None = None) -> Iterator[None]:
        """A context in which `run.model` is masked or not, and scrubbed or not. It always restores
        the model. Calls inside it start from the model as the context has made it.
        """
        model = arguments.choice("model", model, MODELS)
        usable = isinstance(erasers, Erasers) and erasers.have_shape_of(self.model)
        if erasers is not None and not usable:
            raise arguments.refusal("erasers", "from this run's fit_erasers", erasers)
        with ExitStack() as changes:
            self._saved_weights.append(self.model.state_dict())
            changes.callback(self._saved_weights.pop)
            if model == "subnetwork":
                changes.enter_context(self.mask.applied(self.model))
            if erasers:
                changes.enter_context(erasers.applied(self.model))
            yield

    @usual_modes()
    def output(
        self,
        sentence: str,
        model: str = "base",
        erasers: Erasers | None = None,
        beam: int = 1,
        max_tokens: int | None = None,
    ) -> str:
        """Decode one sentence, with a beam of up to 100.

        Its tokens must be spelled and separated as in training; `parse(text).english` does that. An
        output that reaches `max_tokens` stops there, with a notice. That is at most 1,024, and by
        default 20 for each of the sentence's tokens, or 200 if that is more.
        """
        self._checked("sentence", [sentence])
        if max_tokens is None:
            room = OUTPUT_PER_SOURCE_TOKEN * len(sentence.split())
            max_tokens = min(max(room, 200), MAX_TOKENS)
        max_tokens = arguments.whole_number("max_tokens", max_tokens, 1, MAX_TOKENS)
        beam = arguments.whole_number("beam", beam, 1, MAX_BEAM)
        beam = min(beam, len(self.model.target))
        with self.acting_as(model, erasers):
            [output] = decode(self.model, [sentence], beam, max_tokens)
        if len(output.split()) >= max_tokens:
            say(f"The output was stopped at {max_tokens:,} tokens, which max_tokens sets.")
        return output

    @usual_modes()
    def accuracy(
        self, pairs: Sequence[Pair], model: str = "base", erasers: Erasers | None = None
    ) -> Interval:
        """Exact match on (source, target) pairs: `estimate`, `low`, `high` and `n`."""
        pairs = arguments.text_pairs("pairs", pairs, "(source, target) pairs")
        self._checked("A source in pairs", [source for source, _ in pairs])
        with self.acting_as(model, erasers):
            return proportion(exact_match(self.model, pairs).numpy())

    @usual_modes()
    def fit_erasers(
        self,
        sentences: Sequence[str],
        labels: Sequence[Sequence[Any]],
        model: str = "base",
        control: str = "none",
        erasure: str = "plain",
        word_classes: Sequence[Sequence[Any]] | None = None,
    ) -> Erasers:
        """Erasers for a concept of your own. For each sentence, `labels` has a label a token.

        A label is true or false, one of up to 1,000 classes, or a list of 0s and 1s. `False`, `0`,
        `None` and `""` mean no label. With `control="none"` this is the real run, which erases
        those labels. The control "shuffled" or "position" erases them in the wrong places, and
        ["matched"](methods.md#the-check-of-an-eraser) also removes as much variance.

        The erasure ["conditional"](methods.md#conditional-erasure) takes only what the labels say
        beyond position and word class. `word_classes` has a class for each token, and a word takes
        its commonest. The default is our lexicon's, or in another language one class. Fit on
        sentences like those that you will score, and not on those. This fits one eraser and draws
        no conclusion: `scrub` also checks it.
        """
        sentences = self._checked("sentences", sentences)
        control = arguments.choice("control", control, CONTROLS)
        erased = labelled(sentences, labels)
        if arguments.choice("erasure", erasure, ERASURES) == "conditional":
            classes = None if word_classes is None else classed(sentences, word_classes)
            erased = erased.conditional("labels", classes)
        elif word_classes is not None:
            raise InputError('word_classes is for erasure="conditional".')
        with self.acting_as(model):
            return fit_erasers(self.model, erased.for_control(control, self.seed))

    @usual_modes()
    def states(
        self, sentences: Sequence[str], model: str = "base", erasers: Erasers | None = None
    ) -> list[Tensor]:
        """The encoder's states at each site in turn, in float64: `[token, width]`.

        The sentences follow one another, each between its start token and its end token.
        """
        sentences = self._checked("sentences", sentences)
        with self.acting_as(model, erasers):
            return list(Encoded(self.model, sentences).states())

    def _checked(self, name: str, sentences: Sequence[str]) -> list[str]:
        sentences = arguments.listed(name, sentences, "sentences")
        sentences = [arguments.text(name, sentence) for sentence in sentences]
        if not sentences:
            raise InputError(f"{name} is empty. It needs at least one sentence.")
        if any(len(sentence.split()) > MAX_TOKENS for sentence in sentences):
            raise InputError(f"{name} is over the limit of {MAX_TOKENS:,} tokens a sentence.")
        words = {word for sentence in sentences for word in sentence.split()}
        if unknown := sorted(words.difference(self.model.source.words)):
            raise InputError(
                f"The model was not trained on {', '.join(map(repr, unknown[:10]))}. Letter case"
                ' matters, and the full stop is a token of its own: "Emma ran ."'
            )
        return sentences

    def save(self, path: str | Path) -> None:
        """Write the [run file](formats.md#runs)."""
        base = self._saved_weights[0] if self._saved_weights else self.model.state_dict()
        tensors = {f"weights.{name}": value for name, value in base.items()}
        tensors |= {f"mask.{name}": value for name, value in self.mask.keep.items()}
        record = {
            "format": FORMAT,
            "format_version": VERSIONS["run"],
            "task": self.task,
            "pattern": self.pattern,
            "seed": self.seed,
            "architecture": asdict(self.model.size),
            "source_words": self.model.source.words,
            "target_words": self.model.target.words,
            "mask_step": self.mask.step,
            "mask_history": self.mask.history,
        }
        path = arguments.path("path", path)
        if path.is_dir():
            raise InputError(f"path must name a file, and {path} is a folder.")
        arguments.folder("The folder in path", path.parent)
        write_tensors(path, tensors, record)

    @classmethod
    @usual_modes()
    def load(cls, path: str | Path, device: Device = "auto") -> "Run":
        """Open a file that `generalize` or `save` wrote."""
        try:
            tensors, record = read_tensors(arguments.path("path", path))
        except (OSError, SafetensorError) as error:
            raise InputError(f"The path {path} cannot be read as a run: {error}") from None
        if record.get("format") != FORMAT:
            raise InputError(f"{path} is a safetensors file, but not a run of this package.")
        check_version("run", record, path)
        try:
            source = Vocabulary(record["source_words"])
            target = Vocabulary(record["target_words"])
            model = Transformer(Architecture(**record["architecture"]), source, target)
            model.load_state_dict(_under("weights.", tensors))
            mask = Mask(_under("mask.", tensors), record["mask_step"], record["mask_history"])
            run = cls(record["task"], record["pattern"], record["seed"], model, mask)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"The path {path} is a damaged run: {error!r}"[:300]) from None
        model.to(choose(device).device).eval().requires_grad_(False)
        return run


def _under(prefix: str, tensors: Tensors) -> Tensors:
    """The tensors whose names have this prefix, without it."""
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors[name] for name in names}
