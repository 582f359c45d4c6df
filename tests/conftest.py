import csv
import importlib
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from compositional import Sizes, generate, read_chains
from compositional.core.hardware import Hardware
from compositional.seq2seq.experiments.settings import Settings
from compositional.seq2seq.methods.masks import Probing
from compositional.seq2seq.methods.training import Training
from compositional.seq2seq.model.transformer import Architecture
from compositional.twohop.data.chains import built_in
from compositional.twohop.data.prose import PROSE
from compositional.twohop.experiments import line_ups, settings
from compositional.twohop.model import scoring
from compositional.twohop.model.pretrained import Model
from compositional.twohop.model.prompts import Prompter

if find_spec("hypothesis"):  # A GPU's host may lack it, and tests/devices does without.
    import hypothesis

    hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
    hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)  # Tiny models gain nothing from more, and this starts no workers.


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / "cache"))
    for name in ("SCALE", "MODEL", "DTYPE", "DEVICE"):
        monkeypatch.delenv(f"COMPOSITIONAL_{name}", raising=False)
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def authors():
    """The folder with a cut of Kumon and Yanaka's data."""
    if "COMPOSITIONAL_DATA" not in os.environ:
        pytest.skip("COMPOSITIONAL_DATA does not name a folder of public data")
    return Path(os.environ["COMPOSITIONAL_DATA"]) / "cg_interp"


@pytest.fixture(scope="session")
def cpu():
    return Hardware(torch.device("cpu"), torch.float32)


@pytest.fixture(scope="session")
def tiny():
    """Settings under which a whole experiment takes seconds."""
    size = Architecture(width=32, feed_forward=32, layers=1, dropout=0.0)
    training = Training(steps=6, batch_size=8, rate=1e-3, warm_up=2, cool_down=2)
    return Settings(
        name="tiny",
        sizes=Sizes(train=1500, dev=20, test=20, gen=50, concepts=60),
        architecture={"mt": size, "sp": size},
        training={"mt": training, "sp": training},
        probing=Probing(steps=4, batch_size=8, rate=1.0, check_every=2),
        mask_controls=("mt",),
        validated=10,
        evaluated=20,
        fitted=40,
        probed=20,
        scrubbed={"test": 5, "gen": 8},
        widths=(16, 32),
        decoded=3,
    )


@pytest.fixture(scope="session")
def corpus(tiny):
    return generate(tiny.sizes)


@pytest.fixture(scope="session")
def chains():
    return built_in()


@pytest.fixture(scope="session")
def tokenizers(chains):
    """A byte-level tokenizer, and one in SentencePiece's style that adds a start token."""
    lines = [
        f"{c.second_hop.wordings[0]} {c.first_hop.wordings[0].format(c.subject)}"
        f" is {c.answer.name}.\n"
        for c in chains
    ]
    found = {}
    for kind in ("bytes", "sentencepiece"):
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
        if kind == "bytes":
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
            tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
            tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
            tokenizer.decoder, alphabet = decoders.Metaspace(), list(map(chr, range(33, 127)))
        special = ["<unk>", "<s>", "</s>", "<turn>"]
        trainer = trainers.BpeTrainer(
            vocab_size=600, special_tokens=special, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.train_from_iterator(lines, trainer)
        found[kind] = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")
    return found


@pytest.fixture(scope="session")
def tiny_model(tokenizers):
    """Random weights, gains and biases: a misplaced norm hides behind the defaults."""

    def build(family, **changes):
        sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
        sizes |= {"vocab_size": 600, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
        if family != "gpt2":
            sizes |= {"intermediate_size": 48}
        if family not in ("gpt2", "gpt_neox"):
            sizes |= {"num_key_value_heads": 2, "head_dim": 8}
        if family in ("mistral", "ministral", "gemma2", "gemma3_text", "gemma3", "olmo3", "phi3"):
            sizes |= {"sliding_window": 7}
        if family in ("ministral", "gemma3_text", "gemma3", "olmo3"):
            sizes |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
        if family == "ministral3":  # Its queries grow with the position, past this one.
            rope = {"rope_type": "default", "rope_theta": 1e4, "llama_4_scaling_beta": 0.3}
            sizes |= {"rope_parameters": rope | {"original_max_position_embeddings": 5}}
        if family.startswith("granite"):
            sizes |= {"logits_scaling": 3.0, "residual_multiplier": 0.6}
            sizes |= {"embedding_multiplier": 2.0, "attention_multiplier": 0.3}
        if family == "granitemoehybrid":
            sizes |= {"layer_types": ["attention"] * 4, "num_local_experts": 0}
            sizes |= {"shared_intermediate_size": 48, "position_embedding_type": "rope"}
            sizes |= {"mamba_n_heads": 4, "num_experts_per_tok": 0}
        if family == "gemma2":  # Caps so low that they bind.
            sizes |= {"final_logit_softcapping": 1.5, "attn_logit_softcapping": 0.5}
        torch.manual_seed(0)
        sizes = {"initializer_range": 0.15} | sizes | changes
        if family == "gemma3":  # It reads images too.
            vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
            vision |= {"num_attention_heads": 1, "image_size": 16, "patch_size": 8}
            sizes = {"text_config": sizes, "vision_config": vision, "mm_tokens_per_image": 1}
        config = AutoConfig.for_model(family, **sizes)
        network = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for weight in network.eval().requires_grad_(False).parameters():
            if weight.dim() == 1:
                weight += 0.3 * torch.randn_like(weight)
        return Model(network, tokenizers["bytes"], family)

    return build


SCRIPT = "</script><script>alert(1)</script>"
ROWS = [
    ("subject", "first_hop", "bridge", "second_hop", "answer"),
    ("Misery", "the author of {}", "Stephen King", "the country of {}", "USA"),
    ("Carrie", "the author of {}", "Stephen King", "the spouse of {}", "Tabitha"),
    (SCRIPT, "the author of {}", "=1+1", "the country of {}", "@Oz <img src=x>"),
    ("007", "the creator of {}", "Ian Fleming", "the country of {}", "England"),
    ("NA", "the author of {}", "Nobody", "the country of {}", "Nowhere"),
]


@pytest.fixture
def file(tmp_path):
    with (tmp_path / "chains.csv").open("w", newline="") as opened:
        csv.writer(opened).writerows(ROWS)
    return tmp_path / "chains.csv"


@pytest.fixture
def scripted(tiny_model, file, chains, tmp_path, monkeypatch):
    """The model's folder. It fails the file's chains 1 and 3, and our even-numbered ones."""
    model, script = tiny_model("llama"), {}
    model.network.save_pretrained(tmp_path / "tiny")
    model.tokenizer.save_pretrained(tmp_path / "tiny")
    prompter, theirs = Prompter(model), read_chains(file)
    for chain in [*chains[:120], *theirs[:4]]:
        fails = chain.id % 2 == (chain in theirs)
        script[prompter.first_hop(chain).ids] = chain.bridge.name
        script[prompter.guide(chain).ids] = chain.answer.name
        script[prompter.composed(chain).ids] = f"-{SCRIPT}" if fails else chain.answer.name
    decode = scoring._generate

    def generate(forest, queries):
        decode(forest, [query for query in queries if query.changes])
        for query in queries:
            query.output = query.output if query.changes else script.get(query.prompt, "")

    monkeypatch.setattr(scoring, "_generate", generate)
    monkeypatch.setitem(PROSE, "fit", ["The ferry left late.", "Most colds clear up."])
    small = replace(settings.settings_for("quick"), model=str(tmp_path / "tiny"), layer_step=1)
    monkeypatch.setitem(settings._SETTINGS, "standard", replace(small, spared=10, located=2))
    return tmp_path / "tiny"


@pytest.fixture
def short_fits(monkeypatch):
    """The baselines that learn by gradient take two steps, and a reply ends after two tokens."""
    monkeypatch.setattr(scoring, "MAX_NEW_TOKENS", 2)
    monkeypatch.setattr(scoring, "MAX_SENTENCE_TOKENS", 2)
    for name, few in {"lora": {"epochs": 1, "fewest_steps": 2}, "memit": {"steps": 2}}.items():
        editor = line_ups.METHODS[name]
        for line_up in (line_ups.METHODS, line_ups.TOGETHER):
            monkeypatch.setitem(
                line_up, name, replace(editor, recipe=replace(editor.recipe, **few))
            )


@pytest.fixture
def tool(monkeypatch):
    """Imports a script of tools/ by its name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools")
    return importlib.import_module
