"""Hugging Face and timm architectures, small and with random weights."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import flashbald as fb
from networks import assert_equals_reference, assert_spreads_as_in_training, levels

transformers = pytest.importorskip("transformers")
timm = pytest.importorskip("timm")

SIZES = {"vocab_size": 30, "num_labels": 3, "pad_token_id": 0, "initializer_range": 0.3}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {
    "distilbert": ({"hidden_dim": 16}, 6),
    "bert": ({"intermediate_size": 16}, 8),
    "gpt2": ({"bos_token_id": 1, "eos_token_id": 1}, 7),
    "llama": ({"intermediate_size": 16, "num_key_value_heads": 1, "attention_dropout": 0.3}, 2),
    "opt": ({"ffn_dim": 16, "word_embed_proj_dim": 16, "init_std": 0.3}, 4),
}


def classifier(name, attention="sdpa", **more):
    config = transformers.AutoConfig.for_model(name, **SIZES, **LAYERS, **TEXT[name][0], **more)
    auto = transformers.AutoModelForSequenceClassification
    return auto.from_config(config, attn_implementation=attention).eval()


def encoding(lengths=(5, 7, 3, 7, 2), padding=0):
    mask = F.pad(torch.arange(max(lengths)) < torch.tensor(lengths)[:, None], (0, padding)).long()
    tokens = torch.randint(2, 30, (len(lengths), 40), generator=torch.Generator().manual_seed(0))
    fields = {"input_ids": tokens[:, : mask.shape[1]] * mask, "attention_mask": mask}
    return transformers.BatchEncoding(fields)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", TEXT)
def test_text_classifiers(name, attention):
    model, inputs = classifier(name, attention), encoding()
    found = levels(model, inputs)
    assert len(found) == TEXT[name][1]
    assert "loop" not in found.values()
    assert_spreads_as_in_training(model, inputs, lambda output: output.logits, draws=1000)
    assert_equals_reference(model, inputs, masks="independent")
    whole = assert_equals_reference(model, inputs)
    assert_close(fb.sample(model, encoding(padding=9), 4, seed=1, chunk_size=2), whole)
    alone = {name: x[2:3, :3] for name, x in inputs.items()}
    assert_close(fb.sample(model, alone, 4, seed=1), whole[2:3])


def test_attention_dropout_alone_is_found():
    model = classifier("distilbert", dropout=0, seq_classif_dropout=0, attention_dropout=0.4)
    assert [report.p for report in fb.explain(model, encoding())] == [0.4, 0.4]
    assert_spreads_as_in_training(model, encoding(), lambda output: output.logits, draws=1000)


def test_layer_drop_stays_off():
    model, plain = classifier("opt", layerdrop=0.9), classifier("opt")
    plain.load_state_dict(model.state_dict())
    assert_close(*(fb.sample(m, encoding(), 3, seed=0) for m in (model, plain)))


def test_a_tokenizers_lists_and_labels():
    model, inputs = classifier("distilbert"), encoding()
    lists = {name: x.tolist() for name, x in inputs.items()} | {"labels": [0] * 5}
    pools = transformers.BatchEncoding(lists), inputs
    assert_close(*(fb.acquire(model, pool, 3, samples=8, seed=0).indices for pool in pools))


def test_padding_after_unpadded_first_points_is_honoured():
    model, inputs = classifier("distilbert"), encoding((7, 7, 7, 7, 2, 3))
    assert_equals_reference(model, inputs, chunk_size=2)


VIT = {"img_size": 32, "embed_dim": 12, "depth": 2, "attn_drop_rate": 0.3, "proj_drop_rate": 0.1}


@pytest.mark.parametrize(
    ("name", "options", "sites"),
    [
        ("vit_tiny_patch16_224", VIT, 8),
        ("test_resnet", {"drop_rate": 0.3}, 1),
        ("test_efficientnet", {"drop_rate": 0.3}, 1),
    ],
)
def test_image_classifiers(name, options, sites):
    model, x = timm.create_model(name, num_classes=5, **options), torch.randn(5, 3, 32, 32)
    found = levels(model, x)
    assert len(found) == sites
    assert "loop" not in found.values()
    assert_equals_reference(model, x)
    assert_spreads_as_in_training(model, x, draws=500)


def test_window_attention_has_its_points_found():
    options = {"img_size": 16, "patch_size": 2, "window_size": 4, "embed_dim": 8}
    options |= {"depths": (2,), "num_heads": (2,), "attn_drop_rate": 0.3, "num_classes": 5}
    model, x = (
        timm.create_model("swin_tiny_patch4_window7_224", **options),
        torch.randn(5, 3, 16, 16),
    )
    for masks in "shared", "independent":
        whole = assert_equals_reference(model, x, masks=masks)
        assert_close(fb.sample(model, x, 4, seed=1, masks=masks, chunk_size=2), whole)
