"""Weights as training scripts save them, and the two backbones that have only their authors' files."""

import argparse
import sys
import types

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from ce4l_avalanche import InputError
from ce4l_avalanche.data import Encoder, Preprocessing
from ce4l_avalanche.data.video.encoders import load_encoder
from ce4l_avalanche.data.video.pipeline import Pipeline
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.models.backbones import egovlpv2, videomaev2
from ce4l_avalanche.models.dual_encoder import DualEncoder, load_pretrained, tokenize
from ce4l_avalanche.weights import Weights

from footage import data_folder
from helpers import need_download, run_arguments, same, write_csv

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def network(layers=2, width=3):
    return nn.ModuleDict({"blocks": nn.Sequential(*(nn.Linear(width, width) for _ in range(layers)))})


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def other():
    return network().state_dict()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: under("module.", state) | {"module.fc.weight": torch.ones(2)},
        lambda state: {"state_dict": under("model.net._orig_mod.", state), "args": argparse.Namespace(), "epoch": 3},
        lambda state: {"run": {"net": under("module.backbone.", state) | {"module.head.bias": torch.ones(1)}}},
        lambda state: {"model_ema": other(), "model": state, "optimizer": {"state": {0: {"step": torch.ones(())}}}},
        lambda state: {"best": state, "last": state},
    ],
)
def test_wrapped_weights_are_found(tmp_path, wrap):
    torch.save(wrap(state := other()), tmp_path / "w.pt")
    Weights(tmp_path / "w.pt", "it").load(loaded := network())
    assert same(loaded.state_dict(), state)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda path: torch.save(network(3).state_dict(), path), "also has blocks.2.weight.*deeper"),
        (lambda path: torch.save(network(1).state_dict(), path), "lacks blocks.1.weight"),
        (lambda path: torch.save(network(width=4).state_dict(), path), r"is \[4.*and not \[3"),
        (lambda path: torch.save(nn.Linear(1, 1).state_dict(), path), "has such names as weight, bias"),
        (lambda path: torch.save({"teacher": other(), "student": other()}, path), "'teacher.', 'student.'"),
        (lambda path: torch.save(network(), path), "objects other than weights"),
        (lambda path: torch.save([1], path), "no state dict"),
        (lambda path: torch.jit.trace(nn.Linear(1, 1), torch.ones(1)).save(str(path)), "TorchScript.*state_dict"),
        (lambda path: path.write_text("<html>"), "is damaged"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_each_refusal_names_its_cause(tmp_path, save, cause):
    save(tmp_path / "w.pt")
    with pytest.raises(InputError, match=cause):
        Weights(tmp_path / "w.pt", "it").load(network())


def test_timm_takes_any_classifier_but_no_deeper_network(tmp_path):
    model = timm.create_model("test_vit", num_classes=7).eval()
    torch.save({"model_state_dict": under("module.", model.state_dict())}, tmp_path / "w.pt")
    pixels = torch.randn(1, 3, 160, 160)
    assert_close(
        load_encoder("timm/test_vit", tmp_path / "w.pt").eval()(pixels),
        model.forward_head(model.forward_features(pixels), True),
    )
    torch.save(timm.create_model("test_vit", depth=7).state_dict(), tmp_path / "w.pt")
    with pytest.raises(InputError, match="deeper"):
        load_encoder("timm/test_vit", tmp_path / "w.pt")


def test_open_clip_takes_a_whole_model_or_its_image_tower(tmp_path, monkeypatch):
    tower = {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1}
    config = {"embed_dim": 8, "vision_cfg": tower, "text_cfg": {"width": 8, "heads": 1, "layers": 1}}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", config)
    model = open_clip.create_model("Tiny")
    for stored in ({"state_dict": under("module.", model.state_dict())}, model.visual.state_dict()):
        torch.save(stored, tmp_path / "w.pt")
        assert torch.equal(load_encoder("Tiny", tmp_path / "w.pt").model.conv1.weight, model.visual.conv1.weight)


@pytest.mark.parametrize("change", [lambda rows: F.dropout(rows, training=True), lambda rows: rows - rows.mean(0) / 2])
def test_an_encoder_must_give_equal_rows_for_equal_pictures(change):
    class Unsteady(Encoder):
        def forward(self, pixels):
            return change(pixels.flatten(1))

    with pytest.raises(InputError, match="two different rows for the same picture"):
        Pipeline(Unsteady(), Preprocessing(size=8), None, 1, torch.device("cpu")).try_once()


def test_vit_mae_hides_no_patch_and_a_folders_faults_are_named(tmp_path):
    config = transformers.ViTMAEConfig(**SMALL, image_size=32, decoder_num_hidden_layers=1, initializer_range=0.2)
    transformers.ViTMAEForPreTraining(config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"has no preprocessor_config\.json"):
        load_encoder(f"hf/{tmp_path}")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    pixels, whole = torch.randn(2, 3, 32, 32), transformers.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    assert_close(load_encoder(f"hf/{tmp_path}")(pixels), whole(pixels).last_hidden_state[:, 0], atol=1e-4, rtol=0)
    for change, cause in (
        ({"num_hidden_layers": 1}, "deeper"),
        ({"num_hidden_layers": 3}, "lack"),
        ({"intermediate_size": 8}, "other sizes"),
    ):
        transformers.ViTMAEConfig(**config.to_dict() | change).save_pretrained(tmp_path)
        with pytest.raises(InputError, match=cause):
            load_encoder(f"hf/{tmp_path}")


def test_vivit(tmp_path):
    model = transformers.VivitForVideoClassification(transformers.VivitConfig(**SMALL, image_size=32, num_frames=4))
    processor = transformers.VivitImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    for part in (model.eval(), processor):
        part.save_pretrained(tmp_path)
    frames = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
    theirs = model.vivit(**processor([Image.fromarray(frame) for frame in frames], return_tensors="pt"))
    encoder = load_encoder(f"hf/{tmp_path}")
    assert encoder.window == 4
    ours = encoder(encoder.preprocessing.normalise(torch.from_numpy(frames))[None])
    assert_close(ours, theirs.last_hidden_state[:, 0], atol=1e-4, rtol=0)


def as_videomaev2_names(model):
    """From the modules of transformers' network, whose names change between its versions."""
    state = under("patch_embed.proj.", model.embeddings.patch_embeddings.projection.state_dict())
    for number, layer in enumerate(module for module in model.modules() if type(module).__name__ == "VideoMAELayer"):
        query, key, value, out, first, second = (module for module in layer.modules() if isinstance(module, nn.Linear))
        key.bias = None
        block = {"attn.qkv.weight": torch.cat([query.weight, key.weight, value.weight])}
        block |= {"attn.q_bias": query.bias, "attn.v_bias": value.bias}
        parts = {"attn.proj.": out, "mlp.fc1.": first, "mlp.fc2.": second}
        for name, part in (parts | {"norm1.": layer.layernorm_before, "norm2.": layer.layernorm_after}).items():
            block |= under(name, part.state_dict())
        state |= under(f"blocks.{number}.", block)
    return state


@pytest.mark.parametrize("tuned", [True, False])
def test_videomaev2_equals_the_network_of_transformers(tmp_path, monkeypatch, tuned):
    monkeypatch.setitem(videomaev2.SIZES, "vit_s", {"width": 32, "layers": 2, "heads": 2, "hidden": 64, "patch": 56})
    model = transformers.VideoMAEModel(transformers.VideoMAEConfig(**SMALL, patch_size=56, layer_norm_eps=1e-6)).eval()
    norm = nn.LayerNorm(32, 1e-6)
    for parameter in (*model.parameters(), *norm.parameters()):
        parameter.data += 0.1 * torch.randn_like(parameter)
    state = as_videomaev2_names(model) | under("fc_norm." if tuned else "norm.", norm.state_dict())
    stored = {"module": state | {"head.bias": torch.ones(710)}} if tuned else {"model": under("encoder.", state)}
    torch.save(stored, tmp_path / "w.pth")
    tokens = model(pixels := torch.randn(1, 16, 3, 224, 224)).last_hidden_state
    ours = load_encoder("videomaev2/vit_s", tmp_path / "w.pth")(pixels)
    assert_close(ours, norm(tokens.mean(1)) if tuned else norm(tokens).mean(1), atol=1e-4, rtol=0)


@pytest.fixture
def egovlp(tmp_path, monkeypatch):
    """A small file of the authors' form, with their configuration object, and its tensors."""
    monkeypatch.setattr(egovlpv2, "VIDEO", {"size": 32, "patch": 16, "width": 8, "layers": 1, "heads": 2})
    monkeypatch.setattr(egovlpv2, "TEXT", SMALL)
    monkeypatch.setattr(egovlpv2, "EMBEDDING", 12)
    shapes = {
        "cls_token": (1, 1, 8),
        "pos_embed": (1, 5, 8),
        "temporal_embed": (1, 4, 8),
        "blocks.0.attn.alpha_i2t": (1,),
    }
    layers = {
        "patch_embed.proj": (8, 3, 16, 16),
        "norm": (8,),
        "blocks.0.mlp.fc1": (32, 8),
        "blocks.0.mlp.fc2": (8, 32),
    }
    layers |= {f"blocks.0.{a}.{p}": (n, 8) for a in ("attn", "timeattn") for p, n in (("qkv", 24), ("proj", 8))}
    layers = under("video_model.", layers | {f"blocks.0.norm{n}": (8,) for n in "123"})
    layers |= {f"{tower}_proj.{n}": (12, 12) for tower in ("vid", "txt") for n in (2, 4)} | {"itm_score.fc": (2, 8)}
    shapes = under("video_model.", shapes) | {"vid_proj.0.weight": (12, 8), "txt_proj.0.weight": (12, 32)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    config = transformers.RobertaConfig(**SMALL, max_position_embeddings=514, type_vocab_size=1, layer_norm_eps=1e-5)
    roberta = transformers.RobertaModel(config).eval()
    state = {name: 0.3 * torch.randn(shape) for name, shape in shapes.items()} | under(
        "text_model.", roberta.state_dict()
    )
    state["text_model.encoder.layer.1.crossattention_t2i.self.key.bias"] = torch.ones(32)
    parser = type("ConfigParser", (), {"__module__": "parse_config"})
    with monkeypatch.context() as saving:
        saving.setitem(sys.modules, "parse_config", types.SimpleNamespace(ConfigParser=parser))
        vars(config := parser()).update(_save_dir=tmp_path, args=argparse.Namespace())
        torch.save({"state_dict": under("module.", state), "config": config}, tmp_path / "EgoVLPv2.pth")
    return tmp_path / "EgoVLPv2.pth", state, roberta


@pytest.mark.parametrize("frames", [4, 7])
def test_egovlpv2s_video_tower_equals_a_literal_one(egovlp, frames):
    path, state, _ = egovlp
    encoder, video = load_encoder("egovlpv2", path), torch.randn(1, frames, 3, 32, 32)
    w = {name.removeprefix("video_model.").removeprefix("blocks.0."): value for name, value in state.items()}

    def norm(name, x):
        return F.layer_norm(x, (8,), w[f"{name}.weight"], w[f"{name}.bias"], 1e-5)

    def linear(name, x):
        return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    patches = F.conv2d(video[0], w["patch_embed.proj.weight"], w["patch_embed.proj.bias"], 16).flatten(2).mT
    times = np.stack([np.interp(np.linspace(0, 3, frames), range(4), column) for column in w["temporal_embed"][0].T], 1)
    patches = patches + w["pos_embed"][0, 1:] + torch.tensor(times).float()[:, None]
    x = torch.cat([w["cls_token"] + w["pos_embed"][:, :1], patches.flatten(0, 1)[None]], 1)
    block = encoder.model.blocks[0]  # Its attention has a test of its own.
    x = x + block.attn(norm("norm1", x + block.timeattn(norm("norm3", x), frames)), frames)
    x = x + linear("mlp.fc2", F.gelu(linear("mlp.fc1", norm("norm2", x))))
    assert_close(encoder(video), norm("norm", x[:, 0]), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_egovlpv2_in_association(egovlp, tmp_path, ce4l):
    need_download(egovlpv2.TOKENIZER)
    path, state, roberta = egovlp
    load_pretrained(model := DualEncoder("egovlpv2").eval(), "egovlpv2", path)
    texts = ["cut", "stir the soup"]
    theirs = roberta(
        **transformers.AutoTokenizer.from_pretrained(egovlpv2.TOKENIZER)(texts, padding=True, return_tensors="pt")
    )
    assert_close(model.head.text(tokenize("egovlpv2", texts)), theirs.last_hidden_state[:, 0], atol=1e-4, rtol=0)
    assert torch.equal(model.head.projection[4].bias, state["txt_proj.4.bias"])
    with pytest.raises(InputError, match="is not egovlpv2_smallproj"):
        load_pretrained(DualEncoder("egovlpv2_smallproj"), "egovlpv2_smallproj", path)

    folder = data_folder(tmp_path / "data", ["a", "b", "c", "d"], seconds=6)
    places = [
        [v, "t", view, split, 25]
        for v, view, split in zip("abcd", ["ego", "exo"] * 2, ["train"] * 2 + ["test"] * 2, strict=True)
    ]
    write_csv(folder / "videos.csv", [["video", "task", "view", "split", "fps"], *places])
    steps = [[video, n / 4, n / 4 + 0.25, f"step {n}"] for video in "abcd" for n in range(21)]
    write_csv(folder / "segments.csv", [["video", "start", "end", "label"], *steps])
    binds = ["--bind=ContinualAssociation.encoder='egovlpv2'", f"--bind=ContinualAssociation.checkpoint='{path}'"]
    ce4l(*run_arguments("association", "finetune", folder, tmp_path / "run", *binds, epochs=1))
    clips = [folder / f"videos/{name}.mp4" for name in "aba"]
    assert load_run(tmp_path / "run").predict(clips)[0]["match"] == str(clips[2])
    ce4l("extract", folder, "--encoder=egovlpv2", f"--weights={path}", "--fps=1", "--window=16")
    assert np.load(folder / "features/a.npy").shape == (6, 8)
