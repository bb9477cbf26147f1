"""Decoding, extraction, and the dual encoder."""

import argparse
import json
import os
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import open_clip
import pytest
import timm
import torch
from avalanche.training import Naive
from PIL import Image
from torch.nn import functional as F
from torch.testing import assert_close

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ContinualAssociation
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.video.decoding import VideoFile
from ce4l_avalanche.data.video.encoders import FrameEncoder
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.models.dual_encoder import DualEncoder, Lineup, Narrated, association_loss, load_lavila
from ce4l_avalanche.models.timesformer import SpaceTimeBlock

from helpers import make, need, need_download, read_csv, results, run_arguments, shared, write_csv

CPU = torch.device("cpu")


def write_video(path, times, codec="libx264"):
    """Frame n shows n as twelve black or white bars, from `times[n]` seconds on."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25)
        stream.width, stream.height, stream.codec_context.time_base = 96, 64, Fraction(1, 1000)
        for number, time in enumerate(times):
            bars = (255 * (number >> np.arange(12) & 1)).astype(np.uint8).repeat(8)
            frame = av.VideoFrame.from_ndarray(np.tile(bars[None, :, None], (64, 1, 3)), format="rgb24")
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbers(frames):
    return ((frames[:, 0, 32, 4::8] > 127).long() << torch.arange(12)).sum(1).tolist()


def test_frames_are_sampled_by_timestamp(tmp_path):
    steady = VideoFile(write_video(tmp_path / "steady.mp4", np.arange(100) / 25))
    assert numbers(steady.read(steady.sample_at_rate(5))) == list(range(0, 100, 5))
    # One second at 25 frames a second, then two at 2.
    uneven = VideoFile(write_video(tmp_path / "uneven.mp4", [*np.arange(25) / 25, 1, 1.5, 2, 2.5, 3]))
    assert numbers(uneven.read(uneven.sample_at_rate(5)))[:15] == [
        0,
        5,
        10,
        15,
        20,
        25,
        25,
        25,
        26,
        26,
        27,
        27,
        27,
        28,
        28,
    ]


def test_clip_frames_by_hand(tmp_path):
    video = VideoFile(write_video(tmp_path / "v.mp4", np.arange(100) / 25))
    # Frames 25 to 74 have part bounds 25, 37, 49, 62 and 74. A clip under a second is stretched to one.
    assert numbers(video.read(video.clip_frames(1, 3, 4, jitter=False))) == [31, 43, 55, 68]
    assert video.clip_frames(1, 1.1, 4, jitter=False) == [28, 34, 40, 46]
    draws = np.array([video.clip_frames(1, 3, 4, jitter=True) for _ in range(300)])
    assert (draws.min(0).tolist(), draws.max(0).tolist()) == ([25, 37, 49, 62], [37, 49, 62, 74])


def footage(root, names, seconds=2):
    (root / "videos").mkdir(parents=True)
    for name in names:
        write_video(root / "videos" / f"{name}.mp4", np.arange(25 * seconds) / 25)
    places = [("ego", "train"), ("exo", "test"), ("ego", "test")] * 2
    write_csv(
        root / "videos.csv",
        [["video", "task", "view", "split"], *([n, "t", *p] for n, p in zip(names, places, strict=False))],
    )
    rows = [
        [name, 25 * second, 25 * second + 25, f"c{second % 2}"]
        for name in names
        for second in range(0, seconds, 1 + seconds // 10)
    ]
    write_csv(root / "segments.csv", [["video", "start_frame", "end_frame", "label"], *rows])
    return root


@pytest.fixture
def encoder(tmp_path):
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pt")
    return "--encoder=timm/test_resnet", f"--weights={tmp_path / 'weights.pt'}"


def test_bad_videos_get_a_cure_and_the_others_are_extracted(tmp_path, ce4l, encoder):
    need(shutil.which("ffmpeg"), "ffmpeg")
    root = footage(tmp_path / "data", ["good", "empty", "cut", "av1", "copied"], seconds=4)
    videos = root / "videos"
    os.truncate(videos / "empty.mp4", 0)
    os.truncate(videos / "cut.mp4", 2000)
    write_video(videos / "av1.mp4", np.arange(10) / 25, "libsvtav1")
    copy = ["ffmpeg", "-y", "-ss", "1.3", "-i", videos / "good.mp4", "-t", "2", "-c", "copy", videos / "copied.mp4"]
    subprocess.run(copy, check=True, capture_output=True)
    for command in (("extract", root, *encoder), ("check", root)):
        printed = ce4l(*command, code=2)
        for fault in (
            "empty.mp4: video file is empty",
            "cut.mp4: video is truncated",
            "av1.mp4: is AV1",
            "by stream copy",
        ):
            assert fault in printed
    assert [path.name for path in (root / "features").glob("*.npy")] == ["good.npy"]
    assert len(np.load(root / "features/good.npy")) == 20


def test_extraction_resumes_records_its_encoder_and_feeds_a_run(tmp_path, ce4l, encoder):
    root = footage(tmp_path / "data", ["a", "b", "c"])
    assert "run `ce4l extract`" in ce4l("check", root)
    assert "3 videos extracted" in ce4l("extract", root, *encoder)
    os.truncate(root / "features/b.npy", 200)
    assert "1 videos extracted, 2 up to date" in ce4l("extract", root, *encoder)
    assert "was extracted with fps 5.0, not 2.0" in ce4l("extract", root, *encoder, "--fps=2", code=2)
    # Frame numbers count the video's 25 frames a second, not the features' 5.
    assert [(s.span.start, s.span.stop) for s in open_layout(root).segments().items[:2]] == [(0, 5), (5, 10)]
    ce4l(*run_arguments("recognition", "finetune", root, tmp_path / "run"))
    from_video, from_features = load_run(tmp_path / "run").predict([root / "videos/b.mp4", root / "features/b.npy"])
    assert from_video["top5"] == pytest.approx(from_features["top5"])
    (root / "features/extraction.json").unlink()
    assert "already holds features from elsewhere" in ce4l("extract", root, *encoder, code=2)


def test_open_clip_gives_the_features_before_the_projection(tmp_path, monkeypatch):
    vision = {"image_size": 32, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8}
    text = {"context_length": 16, "vocab_size": 64, "width": 16, "heads": 2, "layers": 1}
    (tmp_path / "tiny.json").write_text(json.dumps({"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}))
    open_clip.add_model_config(tmp_path / "tiny.json")
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny", {"openai": {"quick_gelu": True}})
    model, _, preprocess = open_clip.create_model_and_transforms("tiny", force_quick_gelu=True)
    torch.save(model.state_dict(), tmp_path / "tiny.pt")
    video, ours = (
        VideoFile(write_video(tmp_path / "v.mp4", np.arange(25) / 25)),
        FrameEncoder("tiny", tmp_path / "tiny.pt", CPU, 2),
    )
    images = torch.stack([preprocess(Image.fromarray(f.permute(1, 2, 0).numpy())) for f in video.read(range(0, 25, 5))])
    projected = torch.from_numpy(ours.encode(video, 5)) @ model.visual.proj
    assert_close(projected, model.eval().encode_image(images), atol=0.02, rtol=0)
    assert any(type(module).__name__ == "QuickGELU" for module in ours.model.modules())


def test_missing_weights_are_never_random(tmp_path):
    torch.save({"other": torch.ones(1)}, tmp_path / "wrong.pt")
    for name, weights in (
        ("timm/test_resnet", tmp_path / "wrong.pt"),
        (f"local-dir:{tmp_path}", None),
        ("ViT-B-17", None),
    ):
        with pytest.raises(InputError):
            FrameEncoder(name, weights, CPU)


def test_real_video_with_real_weights(tmp_path, ce4l):
    source = shared("ucf9")
    need_download("timm/resnet18.a1_in1k")
    for table in ("videos.csv", "segments.csv"):
        header, *rows = read_csv(source / table)
        write_csv(tmp_path / table, [header, *(r for r in rows if r[0].split("_")[2] in ("g01", "g08", "g09", "g10"))])
    (tmp_path / "videos").symlink_to(source / "videos")
    ce4l("extract", tmp_path, "--encoder=timm/resnet18.a1_in1k", "--fps=0.5")
    ce4l(*run_arguments("recognition", "horizon", tmp_path, tmp_path / "run", "--bind=HorizonPlugin.size=2048"))
    assert results(tmp_path / "run")["scores"]["test_exo"]["top1"]["final"] > 50  # Chance is 11.


def test_loader_workers_on_a_long_video(tmp_path):
    header, *rows = read_csv(footage(tmp_path, ["a", "b", "c"], seconds=60) / "videos.csv")
    write_csv(tmp_path / "videos.csv", [[*header, "fps"], *([*row, 25] for row in rows)])
    benchmark = ContinualAssociation(tmp_path, encoder="small")
    strategy = make(Naive, benchmark, batch=4, epochs=2)
    strategy.train(benchmark.train_stream[0], num_workers=2)
    assert strategy.clock.train_iterations == 4  # Nine clips: the short last batch is dropped.


def test_the_block_equals_a_literal_one():
    block, x = SpaceTimeBlock(8, 2).double(), torch.randn(2, 1 + 3 * 4, 8, dtype=torch.double, requires_grad=True)

    def attend(layer, tokens, together):
        q, k, v = (part.unflatten(-1, (2, 4)) for part in layer.qkv(tokens).chunk(3, -1))
        rows = []
        for i in range(13):
            seen = [j for j in range(13) if 0 in (i, j) or together(i - 1, j - 1)]
            shares = (torch.einsum("bhd,bjhd->bhj", q[:, i], k[:, seen]) / 2).softmax(-1)
            rows.append(torch.einsum("bhj,bjhd->bhd", shares, v[:, seen]).flatten(1))
        return layer.proj(torch.stack(rows, 1))

    u = x + attend(block.timeattn, block.norm3(x), lambda i, j: i % 4 == j % 4)
    v = x + attend(block.attn, block.norm1(u), lambda i, j: i // 4 == j // 4)
    hidden = block.mlp.fc1(block.norm2(v))
    literal, ours = v + block.mlp.fc2(hidden * torch.sigmoid(1.702 * hidden)), block(x, 3)
    assert_close(ours, literal)
    assert_close(*(torch.autograd.grad(out.square().sum(), x)[0] for out in (ours, literal)))


def lavila_state():
    shapes = {"visual.cls_token": (1, 1, 768), "visual.pos_embed": (1, 197, 768), "visual.temporal_embed": (1, 4, 768)}
    shapes |= {"visual.patch_embed.proj.weight": (768, 3, 16, 16), "token_embedding.weight": (49408, 512)}
    shapes |= {
        "positional_embedding": (77, 512),
        "image_projection": (768, 256),
        "text_projection": (512, 256),
        "logit_scale": (),
    }
    layers = {"visual.ln_pre.": (768,), "visual.norm.": (768,), "ln_final.": (512,)}
    for n in range(12):
        video = {f"norm{i}.": (768,) for i in "123"} | {"mlp.fc1.": (3072, 768), "mlp.fc2.": (768, 3072)}
        video |= {f"{a}.{p}.": (rows, 768) for a in ("attn", "timeattn") for p, rows in (("qkv", 2304), ("proj", 768))}
        text = {"attn.in_proj_": (1536, 512), "attn.out_proj.": (512, 512), "ln_1.": (512,), "ln_2.": (512,)}
        text |= {"mlp.c_fc.": (2048, 512), "mlp.c_proj.": (512, 2048)}
        layers |= {f"visual.blocks.{n}.{k}": s for k, s in video.items()} | {
            f"transformer.resblocks.{n}.{k}": s for k, s in text.items()
        }
    for name, shape in layers.items():
        shapes |= {f"{name}weight": shape, f"{name}bias": shape[:1]}
    noise = 0.03 * torch.randn(49408 * 512)  # One shared storage keeps the file small.
    return {
        f"module.{name}": noise[i:][: int(np.prod(shape))].view(shape)
        for i, (name, shape) in enumerate(shapes.items())
        if "token_e" not in name
    } | {"module.token_embedding.weight": noise.view(49408, 512)}


def test_the_full_size_encoder_loads_strictly_and_trains(tmp_path):
    model, state, path = DualEncoder("lavila"), lavila_state(), tmp_path / "lavila.pth"
    assert sum(parameter.numel() for parameter in model.parameters()) == 177_662_977
    torch.save({"state_dict": state, "args": argparse.Namespace(lr=1)}, path)
    load_lavila(model, path)
    probe = torch.randn(768)
    assert_close(model.encoder.projection(probe), probe @ state["module.image_projection"])
    batch = Narrated(torch.randint(256, (2, 4, 3, 224, 224), dtype=torch.uint8), open_clip.tokenize(["cut it", "stir"]))
    association_loss(model(batch), None).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    torch.optim.SGD(model.parameters(), 1e3).step()
    assert not torch.equal(model.encoder.projection.weight.T, state["module.image_projection"])
    del state["module.visual.norm.bias"]
    for stored, message in (
        ({"state_dict": state}, "visual.norm.bias"),
        ({"state_dict": Fraction(1)}, "objects other than"),
    ):
        torch.save(stored, path)
        with pytest.raises(InputError, match=message):
            load_lavila(model, path)


def test_a_clip_is_encoded_once_until_the_encoder_changes():
    model, clips, loaded = DualEncoder("features", 3).eval(), torch.randn(4, 5, 3), []
    x = Lineup(torch.tensor([[0, 1, 2], [3, 2, 0]]), lambda ids: loaded.extend(ids) or clips[ids])
    for expected in (4, 8):
        plain = F.normalize(model.encoder(clips), dim=-1)[x.ids]
        for _ in range(2):
            assert_close(model(x), torch.einsum("be,bce->bc", plain[:, 0], plain[:, 1:]))
        assert len(loaded) == expected
        model.encoder[1].weight.data[0, 0] += 1


def test_real_egoexolearn_never_trains_a_random_lavila():
    with pytest.raises(InputError, match="checkpoint go together"):
        ContinualAssociation(encoder="lavila")
