import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from compositional import InputError
from compositional.twohop.model import loading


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
    readers = (loading.AutoConfig, loading.AutoTokenizer, loading.AutoModelForCausalLM)
    for reader, found in [(reader, reader.from_pretrained(folder)) for reader in readers]:
        found = (found, {"missing_keys": set()}) if reader is readers[-1] else found
        monkeypatch.setattr(reader, "from_pretrained", lambda *_, found=found, **__: found)
    monkeypatch.setattr(loading, "cached_file", lambda *_: "snapshots/abc123/config.json")
    assert loading.load("a/b", "cpu", "float32").revision == "abc123"


def test_pickled_weights_are_not_loaded(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        loading.load(str(folder), "cpu", "float32")


def test_missing_weights_are_named_and_not_made_up(folder):
    weights = load_file(path := folder / "model.safetensors")
    save_file({k: w.clone() for k, w in weights.items() if k != "model.norm.weight"}, path)
    with pytest.raises(InputError, match=r"model\.norm\.weight"):
        loading.load(str(folder), "cpu", "float32")


def test_a_truncated_file_is_refused(folder):
    (path := folder / "model.safetensors").write_bytes(path.read_bytes()[:1000])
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
