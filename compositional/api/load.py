"""`load`, and the methods that a user can call on any prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from compositional.api.edit import ModelEdit
from compositional.api.erase import EraseCalls
from compositional.api.head_calls import HeadCalls
from compositional.api.model_arguments import (
    checked_name,
    checked_names,
    checked_positions,
    paired_positions,
)
from compositional.api.single_prompt import LensReading, Patching, Steering
from compositional.api.subnetwork import SubnetworkCalls
from compositional.core import arguments
from compositional.core.hardware import Device, Dtype
from compositional.core.modes import usual_modes
from compositional.errors import InputError
from compositional.experiments.twohop import single_prompt
from compositional.experiments.twohop.names import LENSES
from compositional.experiments.twohop.settings import or_default, settings_for
from compositional.methods.activations import activations
from compositional.models.pretrained.encoding import Encoder, Prompt
from compositional.models.pretrained.generation import continuation
from compositional.models.pretrained.loading import model_from
from compositional.models.pretrained.model import ALL_SITES, SITES
from compositional.models.pretrained.scoring import MAX_NEW_TOKENS


@usual_modes()
def load(
    model: Any = None, *, tokenizer: Any = None, device: Device = "auto", dtype: Dtype = "auto"
) -> "LanguageModel":
    """A [supported model](methods.md#models), ready to be asked, read, patched, steered and edited.

    `model` is a name on the Hugging Face Hub, a folder, or a model that you have loaded with
    transformers, whose `tokenizer` you may then give. Without it, `COMPOSITIONAL_MODEL` decides,
    and then the scale. `dtype` is `auto`, `float32`, `bfloat16`, `float16` or a torch dtype, and
    `device` is `auto`, a name such as `cuda:1`, or a `torch.device`.

    A model of your own is used where it is, and is left as it was found: its weights, mode, hooks
    and attention. If you name another device or dtype, a copy of it is used. Its calls give their
    usual results inside `no_grad`, `inference_mode` or `autocast`, and leave the global random
    generators as they were.

    >>> model = load("HuggingFaceTB/SmolLM2-360M")
    >>> len(model.layers)
    32
    """
    model = or_default(model, settings_for())
    found = model_from(model, tokenizer=tokenizer, device=device, dtype=dtype)
    return LanguageModel(**vars(found))


@dataclass(frozen=True, eq=False, repr=False)
class LanguageModel(HeadCalls, EraseCalls, SubnetworkCalls):
    """What `load` gives. `network` and `tokenizer` are the transformers objects.

    A text is read exactly as given, with no demonstrations, after the tokenizer's own start token
    unless it has that already. It may have 1,000 tokens. A name or an answer is tokenized
    [as the model would write it there](methods.md#scoring). Layers and positions count
    from 0, and layer n is the output of block n.
    """

    @usual_modes()
    def ask(self, text: str, *, max_tokens: int = MAX_NEW_TOKENS) -> str:
        """The model's greedy continuation of the text: at each step, its likeliest token.

        It ends at the model's end token, or after `max_tokens`.

        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> model.ask("The Eiffel Tower is in the city of", max_tokens=1)
        ' Paris'
        """
        prompt = Encoder(self).typed(text)
        max_tokens = self._checked_max_tokens(max_tokens, prompt)
        return continuation(self, prompt.ids, max_tokens=max_tokens)

    @usual_modes()
    def lens(
        self,
        text: str,
        track: str | Sequence[str],
        *,
        kind: str = "logit",
        norm: bool = True,
        positions: int | Sequence[int] | None = None,
    ) -> LensReading:
        """Follow each name in `track` through every layer, at every token or at some `positions`.

        `kind` is the lens, which scores a name in the residual stream h after each layer l:

        - `logit`, the logit lens, reads h as if l were the last layer: W_U · norm(h). `norm=False`
          leaves out the final norm, as Li et al.'s code does. It is often blind in middle layers.
        - `jacobian`, the Jacobian lens, first carries h to the last layer, by the mean derivative
          J of that layer's state by this one's: cos(h, Jᵀd), for the name's direction d in W_U.
          Each name takes one backward pass, the first time, and is then in the cache.
        - `names` matches h with the state r that the model has after reading the name: cos(h, r).
        - `patchscopes` copies h into a prompt that asks the model to name it. That is a forward
          pass for each layer and token.

        The first and the last follow a name by its first token, after any article. Track a
        distractor of the same type too: after "the author of", any author rises. Two names are
        drawn as their difference. And a low score shows nothing, unless the lens finds the name at
        that layer in a text that spells it out. A negative position counts from the text's end.

        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> table = model.lens("The Eiffel Tower is in the city of", track=["Paris", "Rome"]).table
        >>> table.nlargest(1, "score")[["token", "target", "rank"]].values.tolist()
        [[' of', 'Paris', 1]]
        """
        kind = arguments.choice("kind", kind, LENSES)
        norm = arguments.flag("norm", norm)
        if kind != "logit" and not norm:
            raise InputError(f"norm=False is for the logit lens, and kind is {kind!r}.")
        names = checked_names("track", track)
        self._check_known(names)
        if not names:
            raise InputError("track is empty. Give at least one name to follow.")
        encoder = Encoder(self)
        prompt = encoder.typed(text)
        positions = (
            range(len(prompt.ids)) if positions is None else checked_positions(positions, prompt)
        )
        table = single_prompt.lens_table(
            encoder, prompt, names=names, positions=positions, kind=kind, norm=norm
        )
        return LensReading(table)

    @usual_modes()
    def activations(
        self,
        texts: str | Sequence[str],
        site: str = "resid_post",
        layers: int | Sequence[int] | None = None,
    ) -> list[Tensor]:
        """A list with a tensor for each text: [layer, token, width], in float32 on the CPU.

        `site` is one of `patch`'s. At `head_out` the heads lie side by side, and
        `.unflatten(-1, (model.heads, -1))` parts them. `layers` come in the order given, and by
        default are all. The tokens include the tokenizer's start token, if it has one.

        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> texts = ["The capital of Norway is", "Oslo"]
        >>> [tuple(states.shape) for states in model.activations(texts, layers=[8, 16])]
        [(2, 5, 960), (2, 2, 960)]
        """
        site = arguments.choice("site", site, ALL_SITES)
        layers = self._layers(layers)
        texts = [texts] if isinstance(texts, str) else arguments.listed("texts", texts, "strings")
        encoder = Encoder(self)
        ids = [encoder.typed(text, "Each of texts").ids for text in texts]
        return activations(self, ids, site, layers)

    @usual_modes()
    def patch(
        self,
        text: str,
        guide: str,
        answer: str | None = None,
        *,
        versus: str | None = None,
        sites: str | Sequence[str] = SITES,
        positions: int | Sequence[int] | None = None,
        window: int = 1,
    ) -> Patching:
        """Copy activations from the guide's run into the text's, to find where they help.

            gain = P(answer | text, patched) − P(answer | text)

        `answer` is scored whole, and by default is the model's own answer to the guide. Each layer
        is patched in turn, at each of the `sites`: the residual stream `resid_post`, and what the
        layer's attention and MLP add to it, `attn_out` and `mlp_out`. A `window` of 6 patches those
        two in layers l − 3 to l + 2 together, as Li et al. do. The site `head_out` patches each
        attention head alone. `versus` is another answer, such as the text's wrong one,
        and adds the logit difference: the change in log P(answer) − log P(versus).

        The texts are paired from their ends, last token with last token. `positions` are in `text`,
        and a negative one counts from its end. By default they are the last, and the last at which
        the two differ. The guide already yields the answer, so a late patch may carry only that.

        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> text, guide = "The capital of the country of Ibsen is", "The capital of Norway is"
        >>> table = model.patch(text, guide, answer="Oslo", sites="resid_post").table
        >>> table.groupby("token", sort=False)["source"].first().to_dict()
        {'en': ' Norway', ' is': ' is'}
        >>> bool(table["gain"].max() > 0)
        True
        """
        named = [
            arguments.choice("site", site, ALL_SITES) for site in checked_names("sites", sites)
        ]
        sites = list(dict.fromkeys(named))
        if not sites:
            raise InputError(f"sites is empty. Use one or more of {', '.join(ALL_SITES)}.")
        window = arguments.whole_number("window", window, 1)
        run, answer = self._guided(text, guide, answer, versus)
        if positions is None:
            positions = single_prompt.where_they_differ(run.prompt, run.guides[0])
        positions = paired_positions(positions, run)
        table = single_prompt.patch_table(
            Encoder(self), run, sites=sites, positions=positions, width=window
        )
        return Patching(table, answer=answer, versus=versus, window=window)

    @usual_modes()
    def steer(
        self,
        text: str,
        toward: str | None = None,
        away: str | None = None,
        *,
        layer: int,
        dose: float = 0.4,
        start: int | str | None = None,
        track: str | Sequence[str] = (),
        max_tokens: int = MAX_NEW_TOKENS,
    ) -> Steering:
        """Steer the residual stream toward one name and away from another, and ask again.

            h ← h + dose · ‖h‖ · d

        A name's direction is the mean of its tokens' rows of the unembedding, centred, times the
        final norm's gain. d is that of `toward` less that of `away`, at unit length, and either may
        be left out. `dose` is the strength. It acts at one `layer`, from `start` to the text's last
        token. `start` is a position, or some words of the text, whose last token is meant. By
        default only the first token is skipped, since models keep an outsized state there.

        `track` has answers whose probability is wanted before and after. Any steering does some
        damage, so compare with steering as strongly toward a third name.

        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> text = "The Eiffel Tower is in the city of"
        >>> steered = model.steer(text, toward="Rome", away="Paris", layer=28, max_tokens=1)
        >>> steered.before, steered.after
        (' Paris', ' Rome')
        """
        if toward is None and away is None:
            raise InputError("Give a name as toward, as away, or as both.")
        toward = None if toward is None else checked_name("toward", toward)
        away = None if away is None else checked_name("away", away)
        self._check_known([name for name in (toward, away) if name])
        layer = self.checked_layer(layer)
        strength = arguments.real_number("dose", dose)
        names = checked_names("track", track)
        prompt, tokens = self._with_answers(text, names, argument="track")
        encoder = Encoder(self)
        table = single_prompt.steering_table(
            encoder,
            prompt,
            max_tokens=self._checked_max_tokens(max_tokens, prompt),
            start=self._start(prompt, start),
            direction=single_prompt.steering_direction(encoder, prompt, toward=toward, away=away),
            layer=layer,
            strength=strength,
            answers=dict(zip(names, tokens, strict=True)),
        )
        return Steering(table)

    @usual_modes()
    def edit(
        self,
        pairs: Sequence[tuple[str, str]],
        *,
        layers: int | Sequence[int] | None = None,
        prefixes: Sequence[str] = (),
    ) -> ModelEdit:
        """CREME: a change to the weights that gives each text the activations of its guide.

        Let W be a layer's attention output projection, k its input at the text's last token, and v
        its output at the guide's. The smallest change that maps k to v is

            W' = W + (v − W k) kᵀ / (kᵀ k)

        It is made at each of the `layers` in ascending order, for each (text, guide) pair in turn.
        By default they are up to six, where patching attention most raises the guides' own answers.
        k and v are averaged over the texts as given, and after each of the `prefixes`.

        The result is a value: this model does not change. An edit also moves other answers, and
        many together can wreck a model. `repair` holds many, and tests them.

        >>> model = load("HuggingFaceTB/SmolLM2-360M")
        >>> text, guide = "The Colosseum is in the city of", "The Eiffel Tower is in the city of"
        >>> edit = model.edit([(text, guide)])
        >>> with edit.applied(model):
        ...     model.ask(text, max_tokens=1)
        ' Paris'
        >>> model.ask(text, max_tokens=1)
        ' Rome'
        """
        encoder = Encoder(self)
        prefixes = checked_names("prefixes", prefixes)

        def after_each_opening(text: str) -> list[Prompt]:
            own = text.removeprefix(encoder.start_token)  # That belongs before the prefix.
            texts = [text, *(encoder.joined(prefix, own) for prefix in prefixes)]
            return [encoder.typed(each, "A text in pairs", room=MAX_NEW_TOKENS) for each in texts]

        texts = arguments.text_pairs("pairs", pairs, "(text, guide) pairs")
        encoded = [(after_each_opening(text), after_each_opening(guide)) for text, guide in texts]
        if layers is None:
            as_given = [(prompts[0], guides[0]) for prompts, guides in encoded]
            layers = single_prompt.best_layers(encoder, as_given)
        layers = sorted(set(self._layers(layers)))
        try:
            return ModelEdit(self, single_prompt.creme_edit(encoder, encoded, layers=layers))
        except ArithmeticError:
            raise InputError(
                f"layers {layers} cannot be edited: a key is zero, or is not finite."
            ) from None

    def __repr__(self) -> str:
        return self.describe()

    def _start(self, prompt: Prompt, start: int | str | None) -> int:
        return min(1, prompt.last) if start is None else self._span("start", start, prompt)[-1]
