import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from compositional.twohop.data.chains import built_in
from compositional.twohop.model.families import FAMILIES
from compositional.twohop.model.pretrained import Model


@pytest.fixture(scope="session")
def chains():
    return built_in()


@pytest.fixture(scope="session")
def tokenizers(chains):
    """A byte-level tokenizer, and one in SentencePiece's style that adds a start token."""
    lines = [
        f"{c.second_hop.wordings[0]} {c.first_hop.wordings[0].format(c.subject)} is {c.answer.name}.\n"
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
    """Random weights, with random gains and biases: a misplaced norm hides behind the defaults."""

    def build(family):
        sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
        sizes |= {"vocab_size": 600, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
        if family != "gpt2":
            sizes |= {"intermediate_size": 48}
        if family not in ("gpt2", "gpt_neox"):
            sizes |= {"num_key_value_heads": 2, "head_dim": 8}
        if family in ("mistral", "gemma2", "phi3"):
            sizes |= {"sliding_window": 7}
        if family == "gemma2":  # Caps so low that they bind.
            sizes |= {"final_logit_softcapping": 1.5, "attn_logit_softcapping": 0.5}
        torch.manual_seed(0)
        config = AutoConfig.for_model(family, initializer_range=0.15, **sizes)
        network = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for weight in network.eval().requires_grad_(False).parameters():
            if weight.dim() == 1:
                weight += 0.3 * torch.randn_like(weight)
        return Model(network, tokenizers["bytes"], family)

    return build


@pytest.fixture(params=FAMILIES)
def model(request, tiny_model):
    return tiny_model(request.param)
