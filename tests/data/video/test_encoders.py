"""Each encoder's rows against its own library's preprocessing and forward pass."""

import json

import av
import numpy as np
import open_clip
import pytest
import timm
import torch
import torchvision
import transformers
from torch.nn import functional as F

from ce4l_avalanche import InputError
from ce4l_avalanche.data.video.encoders import load_encoder
from ce4l_avalanche.data.video.pipeline import Pipeline, Source, Window

from footage import data_folder, ffmpeg
from helpers import need_download, shared

SMALL = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Two seconds at eight frames a second."""
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=320x180:r=8:d=2", path := tmp_path_factory.mktemp("wide") / "v.mp4")
    return path


def frames_of(path):
    with av.open(str(path)) as container:
        return [frame.to_image() for frame in container.decode(video=0)]


def pipeline_of(name, weights=None, fps=1, step=1 / 8):
    encoder = load_encoder(name, weights)
    window = Window(encoder.window, step, causal=False) if encoder.window else None
    return Pipeline(encoder, encoder.preprocessing, window, fps, torch.device("cpu"))


def last_row(pipeline, path):
    """The row, and the input that the network got for it."""
    inputs = []
    pipeline.encoder.register_forward_pre_hook(lambda _, given: inputs.append(given[0][-1]))
    return torch.from_numpy(pipeline.rows_of([Source(path)])[0][-1]), inputs[-1]


def assert_alike(pipeline, path, pixels, features):
    """A random network may barely notice a wrong crop, so its input is compared too."""
    row, given = last_row(pipeline, path)
    assert given.shape == pixels.shape
    assert F.cosine_similarity(given.flatten(), pixels.flatten(), dim=0) > 0.99
    assert F.cosine_similarity(row, features.flatten(), dim=0) > 0.99


@pytest.mark.slow
def test_dinov2():
    name = "facebook/dinov2-small"
    need_download(name)
    path = shared("videos") / "ucf101-original.avi"
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(frames_of(path)[0], return_tensors="pt")
    theirs = transformers.AutoModel.from_pretrained(name)(**pixels).pooler_output
    assert_alike(pipeline_of(f"hf/{name}", fps=0.01), path, pixels["pixel_values"][0], theirs)


@pytest.mark.slow
def test_xclip():
    name = "microsoft/xclip-base-patch32"
    need_download(name)
    path = shared("videos") / "ucf101-original.avi"
    with av.open(str(path)) as container:
        rate = float(container.streams.video[0].average_rate)
    frames = frames_of(path)
    middle = len(frames) // 2 + 1  # The second row, and the last, lies on this frame.
    pipeline = pipeline_of(f"hf/{name}", fps=rate / middle, step=4 / rate)
    window = frames[middle - 16 : middle + 16 : 4]
    pixels = transformers.AutoImageProcessor.from_pretrained(name)(window, return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        words = torch.tensor([[49406, 49407]])
        output = transformers.XCLIPModel.from_pretrained(name)(input_ids=words, pixel_values=pixels)
    assert_alike(pipeline, path, pixels[0], output.video_embeds)


@pytest.mark.parametrize("family", ["VideoMAE", "Timesformer", "VJEPA2"])
def test_small_video_models_of_transformers(wide, tmp_path, family):
    if family == "VJEPA2":
        sizes = {"crop_size": 64, "frames_per_clip": 4, "pred_hidden_size": 48, "pred_num_hidden_layers": 1}
        processor = transformers.VJEPA2VideoProcessor(crop_size={"height": 64, "width": 64}, size={"shortest_edge": 73})
    else:
        sizes = {"image_size": 64, "num_frames": 4, "intermediate_size": 32}
        processor = transformers.VideoMAEImageProcessor(size={"shortest_edge": 64}, crop_size=64)
    model = getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**SMALL, **sizes)).eval()
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    (pixels,) = processor(frames_of(wide)[6:10], return_tensors="pt").values()
    tokens = model(pixels).last_hidden_state[0]
    assert_alike(
        pipeline_of(f"hf/{tmp_path}"), wide, pixels[0], tokens[0] if family == "Timesformer" else tokens.mean(0)
    )


def test_code_from_a_hub_is_never_run(tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "theirs", "auto_map": {"AutoConfig": "code.Config", "AutoModel": "code.Model"}})
    )
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "preprocessor_config.json").write_text("{}")
    with pytest.raises(InputError, match="needs code from its hub"):
        load_encoder(f"hf/{tmp_path}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_torchvision(wide, tmp_path):
    model = torchvision.models.video.mc3_18().eval()
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.fc = torch.nn.Identity()
    frames = torch.from_numpy(np.array(frames_of(wide))).permute(0, 3, 1, 2)
    pixels = torchvision.models.video.MC3_18_Weights.DEFAULT.transforms()(frames)
    pipeline = pipeline_of("torchvision/mc3_18", tmp_path / "weights.pt")
    assert_alike(pipeline, wide, pixels.transpose(0, 1), model(pixels[None]))


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_timms_crop_modes(wide, tmp_path, monkeypatch, mode):
    for config in timm.models._registry._model_pretrained_cfgs.values():
        if "test_resnet" in str(config.hf_hub_id):
            monkeypatch.setattr(config, "crop_mode", mode)
    model = timm.create_model("test_resnet", num_classes=0).eval()
    assert model.pretrained_cfg["crop_mode"] == mode
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(frames_of(wide)[8])
    assert_alike(pipeline_of("timm/test_resnet", tmp_path / "weights.pt"), wide, pixels, model(pixels[None]))


@pytest.fixture
def tiny_clip(tmp_path, monkeypatch):
    vision = {"image_size": 96, "layers": 1, "width": 32, "head_width": 16, "patch_size": 32}
    text = {"context_length": 16, "vocab_size": 64, "width": 16, "heads": 2, "layers": 1}
    (tmp_path / "tiny.json").write_text(json.dumps({"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}))
    open_clip.add_model_config(tmp_path / "tiny.json")
    tags = {mode: {"resize_mode": mode, "mean": (0.5,) * 3} for mode in ("shortest", "squash", "longest")}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny", tags | {"openai": {"quick_gelu": True}})
    model = open_clip.create_model("tiny").eval()
    torch.save(model.state_dict(), tmp_path / "tiny.pt")
    model.visual.proj = None
    return model, tmp_path / "tiny.pt"


@pytest.mark.parametrize("mode", ["shortest", "squash", "longest"])
def test_open_clips_resize_modes_and_the_features_before_the_projection(wide, tiny_clip, mode):
    model, weights = tiny_clip
    pixels = open_clip.image_transform(96, False, mean=(0.5,) * 3, resize_mode=mode)(frames_of(wide)[8])
    assert_alike(pipeline_of(f"tiny:{mode}", weights), wide, pixels, model.encode_image(pixels[None]))


def test_weights_with_no_tag_print_the_assumption(tiny_clip, tmp_path, ce4l):
    root, weights = data_folder(tmp_path / "data", ["a"]), tiny_clip[1]
    printed = ce4l("extract", root, "--encoder=tiny", f"--weights={weights}")
    assert "QuickGELU activation and OpenAI's statistics" in printed
    assert "1 videos extracted" in printed
    assert any(type(module).__name__ == "QuickGELU" for module in load_encoder("tiny", weights).modules())
    assert load_encoder("tiny:squash", weights).assumption is None


def test_missing_weights_are_never_random(tmp_path):
    torch.save({"other": torch.ones(1)}, wrong := tmp_path / "wrong.pt")
    transformers.ViTConfig(**SMALL).save_pretrained(tmp_path)
    (tmp_path / "pytorch_model.bin").symlink_to(wrong)
    for name, weights in (
        ("timm/test_resnet", wrong),
        ("torchvision/mc3_18", wrong),
        (f"hf/{tmp_path}", None),
        (f"local-dir:{tmp_path}", None),
        ("ViT-B-17", None),
    ):
        with pytest.raises(InputError):
            load_encoder(name, weights)
