import json
from collections import defaultdict

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from compositional import InputError, diagnose, load
from compositional.models.pretrained import loading


@pytest.fixture
def folder(tiny_model, tmp_path):
    model = tiny_model("llama")
    model.network.to(torch.bfloat16).save_pretrained(tmp_path / "model")
    model.tokenizer.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_a_folder_loads_in_the_dtype_that_is_named_and_not_its_own(folder):
    model = loading.load(str(folder), "cpu", "float32")
    assert model.network.dtype == torch.float32
    (folder / "model.safetensors").touch()
    assert loading.load(str(folder), "cpu", "float32").revision != model.revision


def test_a_model_from_the_hub_has_its_commit(folder, monkeypatch):
    config = AutoConfig.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    with_no_faults = (AutoModelForCausalLM.from_pretrained(folder), defaultdict(set))
    monkeypatch.setattr(AutoConfig, "from_pretrained", lambda *_, **__: config)
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", lambda *_, **__: tokenizer)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *_, **__: with_no_faults)
    monkeypatch.setattr(loading, "cached_file", lambda *_: "snapshots/abc123/config.json")
    assert loading.load("a/b", "cpu", "float32").revision == "abc123"


def test_pickled_weights_are_not_loaded(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        loading.load(str(folder), "cpu", "float32")


def test_missing_weights_are_named_and_not_made_up(folder):
    path = folder / "model.safetensors"
    weights = load_file(path)
    save_file({k: w.clone() for k, w in weights.items() if k != "model.norm.weight"}, path)
    with pytest.raises(InputError, match=r"model\.norm\.weight"):
        loading.load(str(folder), "cpu", "float32")


def test_a_truncated_file_is_refused(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="could not be loaded"):
        loading.load(str(folder), "cpu", "float32")


def test_a_folder_with_no_tokenizer_is_refused(tiny_model, tmp_path):
    tiny_model("gpt2").network.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        loading.load(str(tmp_path), "cpu", "float32")


def test_an_unsupported_architecture_is_named(tmp_path):
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"a bert model.*llama"):
        loading.load(str(tmp_path), "cpu", "float32")


def test_a_models_own_code_is_not_run(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "x", "auto_map": {"AutoConfig": "x.X"}}')
    (tmp_path / "x.py").write_text("raise SystemExit")
    with pytest.raises(InputError, match="architecture of its own"):
        loading.load(str(tmp_path), "cpu", "float32")


def test_a_model_too_large_for_the_memory_is_refused(folder, monkeypatch):
    monkeypatch.setattr(loading, "free_bytes", lambda _: 1000)
    with pytest.raises(InputError, match="GB free"):
        loading.load(str(folder), "cpu", "float32")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        ("You are trying to access a gated repo.", "is gated"),
        ("a/b is not a local folder and is not a valid model identifier", "Check the spelling"),
    ],
)
def test_the_hubs_refusals_are_explained(monkeypatch, error, message):
    def refuse(*_, **__):
        raise OSError(error)

    monkeypatch.setattr(loading.AutoConfig, "from_pretrained", refuse)
    with pytest.raises(InputError, match=message):
        loading.load("a/b", "cpu", "float32")


TEXT, GUIDE = "The country of the author of Misery is", "The country of Stephen King is"
IDS = torch.arange(5, 15)[None]


def plain(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def configure(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def adapted(folder, tmp_path):
    """A model with a random LoRA adapter, which is saved in the folder "lora"."""
    lora = LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    network = get_peft_model(plain(folder), lora).eval()
    network.save_pretrained(tmp_path / "lora")
    return network


@pytest.mark.parametrize("inside", [False, True])
def test_an_adapter_is_merged_and_an_edit_on_top_is_saved_as_tested(
    folder, adapted, tmp_path, inside, capsys
):
    where = folder if inside else tmp_path / "lora"
    expected, base = adapted(IDS).logits, plain(folder)
    assert not expected.allclose(base(IDS).logits, atol=0.1)
    adapted.save_pretrained(where)
    model = load(where, device="cpu", dtype="float32")
    assert "its adapter is merged" in capsys.readouterr().err
    torch.testing.assert_close(model.network(IDS).logits, expected, atol=1e-4, rtol=0)

    edit = model.edit([(TEXT, GUIDE)], layers=[1])
    edit.save(tmp_path / "edit")
    with edit.applied(model):
        tested = model.network(IDS).logits
    assert not tested.allclose(expected, atol=1e-2)
    by_peft = PeftModel.from_pretrained(adapted.merge_and_unload(), tmp_path / "edit")
    again = load(tmp_path / "edit", device="cpu", dtype="float32").network
    for network in (by_peft, again):
        torch.testing.assert_close(network(IDS).logits, tested, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "Only LoRA"),
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"base_model_name_or_path": "lora"}, "its own base"),
        ({"r": 3}, "does not fit its base"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_named(
    adapted, tmp_path, monkeypatch, changes, message
):
    monkeypatch.chdir(tmp_path)
    configure(tmp_path / "lora" / "adapter_config.json", **changes)
    with pytest.raises(InputError, match=message):
        load("lora", device="cpu")


def test_a_pickled_adapter_is_not_loaded(folder, adapted):
    adapted.save_pretrained(folder, safe_serialization=False)
    with pytest.raises(InputError, match="Save it as safetensors"):
        load(folder, device="cpu")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, "is quantized"),
        ({"intermediate_size": 40}, r"does not fit its weights: .*down_proj.* \[32, 48\]"),
        ({"hidden_size": "wide"}, "config.json cannot be used"),
        ({"max_position_embeddings": 20}, "over the limit of 20 tokens"),
    ],
)
def test_a_config_that_cannot_be_followed_gets_one_message(folder, chains, changes, message):
    configure(folder / "config.json", **changes)
    with pytest.raises(InputError, match=message):
        diagnose(chains[:1], model=folder, device="cpu")


def test_layers_that_a_config_omits_are_noticed(folder, capsys):
    configure(folder / "config.json", num_hidden_layers=3)
    load(folder, device="cpu")
    assert "unused, such as model.layers.3" in capsys.readouterr().err
