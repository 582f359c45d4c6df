"""The calls of a loaded model that read, block and attribute to its attention heads."""

from collections.abc import Sequence

from compositional.api.heads import Attention, Attribution, KnockingOut
from compositional.api.model_arguments import CheckedModel, paired_positions
from compositional.core import arguments
from compositional.core.modes import usual_modes
from compositional.errors import InputError
from compositional.experiments.twohop import single_prompt_heads
from compositional.methods.attribution_patching import paired
from compositional.models.pretrained.encoding import Encoder

MAX_WEIGHTS = 10_000_000  # Rows of a table of attention, which then takes about a gigabyte.


class HeadCalls(CheckedModel):
    @usual_modes()
    def attention(self, text: str, layers: int | Sequence[int] | None = None) -> Attention:
        """The weight that each head gives, at each token, to that token and to each earlier one.

        `layers` are by default all. A weight shows where a head looks, and not that the answer
        depends on it: `knock_out` tests that. Many heads rest on the first token when idle.

        >>> from compositional import load
        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> table = model.attention("The capital of Norway is").table
        >>> table.query("layer == 20 and head == 3 and query == 4")["key_token"].tolist()
        ['The', ' capital', ' of', ' Norway', ' is']
        """
        layers = sorted(set(self._layers(layers)))
        encoder = Encoder(self)
        prompt = encoder.typed(text)
        tokens = len(prompt.ids)
        weights = len(layers) * self.heads * tokens * (tokens + 1) // 2
        if weights > MAX_WEIGHTS:
            raise InputError(
                f"text has {weights:,} attention weights in those layers, and the limit is"
                f" {MAX_WEIGHTS:,}. Name fewer layers, or shorten it."
            )
        return Attention(single_prompt_heads.attention_table(encoder, prompt, layers=layers))

    @usual_modes()
    def attribute(
        self,
        text: str,
        guide: str,
        answer: str | None = None,
        *,
        versus: str | None = None,
        positions: int | Sequence[int] | None = None,
        exact: int = 30,
    ) -> Attribution:
        """Attribution patching: estimate the patch of every head at every token, from one gradient.

            estimate = (z′ − z) · ∂m/∂z

        z is the head's output, z′ is the guide's, and m is log P(answer), less log P(versus) if
        that is given. The arguments are `patch`'s, but `positions` are by default all that both
        texts have. The estimate is only of the first order, so the `exact` largest are then
        patched, and the result's `agreement` says how well the two agree.

        Report `exact`. On 15 built-in chains of SmolLM2-360M, the median correlation over all heads
        was 0.92, but in one chain it was −0.11 (`make bench ARGS="--brief heads"`). In bfloat16 an
        exact effect has about 0.03 nats of rounding there, so use float32 for smaller effects.

        >>> from compositional import load
        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> text, guide = "The capital of Sweden is", "The capital of Norway is"
        >>> found = model.attribute(text, guide, answer="Oslo", versus="Stockholm")
        >>> len(found.table), found.agreement.cells
        (2400, 30)
        >>> found.agreement.correlation > 0.5
        True
        """
        exact = arguments.whole_number("exact", exact, 1)
        run, answer = self._guided(text, guide, answer, versus)
        if positions is None:
            positions = paired(run.prompt, run.guides[0])
        positions = paired_positions(positions, run)
        table = single_prompt_heads.attribution_table(
            Encoder(self), run, positions=positions, exact=exact
        )
        return Attribution(table, answer=answer, versus=versus)

    @usual_modes()
    def knock_out(
        self,
        text: str,
        answer: str,
        source: str | int,
        *,
        versus: str | None = None,
        at: str = "later",
        window: int = 1,
        by_head: bool = False,
    ) -> KnockingOut:
        """Attention knock-out: stop later tokens from attending to `source`, a layer at a time.

        `source` is some words of the text, where they last occur, or one position. `at` says which
        tokens are blocked: every `later` one, or only the text's `last`. The answer's own tokens
        are blocked either way. `answer` and `versus` are scored as in `patch`.

        Another layer can often read the source instead, so a `window` blocks that many layers
        together: with 5, layers l − 2 to l + 2. `by_head` blocks each head alone.

        >>> from compositional import load
        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> table = model.knock_out("The capital of Norway is", "Oslo", "Norway", window=9).table
        >>> bool(table["after"].min() < table["before"][0] / 2)
        True
        """
        at = arguments.choice("at", at, ("later", "last"))
        window = arguments.whole_number("window", window, 1)
        by_head = arguments.flag("by_head", by_head)
        if by_head and window > 1:
            raise InputError("A window covers whole layers, so it cannot go with by_head.")
        prompt, tokens, versus_tokens = self._compared(text, answer, versus)
        sources = self._span("source", source, prompt)
        if prompt.last in sources:
            raise InputError(
                "source reaches the text's last token, so no later one can be blocked."
            )
        encoder = Encoder(self)
        table = single_prompt_heads.knock_out_table(
            encoder,
            prompt,
            answer=tokens,
            versus=versus_tokens,
            sources=sources,
            first=sources.stop if at == "later" else prompt.last,
            width=window,
            by_head=by_head,
        )
        source = source if isinstance(source, str) else encoder.labels(prompt)[sources.start]
        return KnockingOut(
            table, answer=answer, versus=versus, source=source.strip(), at=at, window=window
        )
