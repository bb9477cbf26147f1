import json

import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from avalanche.training import Naive
from PIL import Image
from small_pictures import CLASSES, SmallViT, on_pictures, timm_binds, write_cifar, write_images
from torchvision.transforms import v2

from ce4l_avalanche import training
from ce4l_avalanche.benchmarks import ContinualRecognition
from ce4l_avalanche.data import Preprocessing
from ce4l_avalanche.data.video.encoders import load_encoder
from ce4l_avalanche.errors import InputError
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.models import Backbone, pictures

from footage import numbers, write_video
from helpers import OURS, interrupt_at, make, results, run_stream, same, weights, write_csv


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    return write_cifar(tmp_path_factory.mktemp("cifar"))


def saved_backbone(family, folder):
    """The name and the weights of a small one, of 32 pixels."""
    if family == "timm":
        torch.save(timm.create_model("test_vit").state_dict(), folder / "vit.pt")
        return "timm/test_vit.r160_in1k", folder / "vit.pt"
    if family == "open_clip":
        vision = {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 16}
        text = {"context_length": 16, "vocab_size": 64, "width": 16, "heads": 2, "layers": 1}
        (folder / "two.json").write_text(json.dumps({"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}))
        open_clip.add_model_config(folder / "two.json")
        torch.save(open_clip.create_model("two").state_dict(), folder / "two.pt")
        return "two", folder / "two.pt"
    small = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    sizes = small | {"image_size": 32, "patch_size": 16} | ({"num_frames": 4} if family == "VideoMAE" else {})
    if family in ("CLIP", "Siglip"):
        sizes = {"vision_config": sizes, "text_config": small | {"vocab_size": 50000}, "projection_dim": 8}
    getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**sizes)).save_pretrained(folder)
    if family == "VideoMAE":
        transformers.VideoMAEImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder)
    else:
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return f"hf/{folder}", None


@pytest.mark.parametrize(
    "family", ["timm", "open_clip", "ViT", "DeiT", "ViTMAE", "Dinov2", "CLIP", "Siglip", "VideoMAE"]
)
def test_each_librarys_vit_gives_extracts_features_and_takes_prompts_and_lora(cifar, tmp_path, family):
    name, file = saved_backbone(family, tmp_path)
    benchmark = on_pictures(cifar, backbone=name, weights=file)
    x, y = benchmark.samples.batch(torch.arange(3))
    encoder = load_encoder(name, file).eval()
    pixels = encoder.preprocessing.normalise(x.movedim(2, -1))
    expected = encoder(pixels if encoder.window else pixels[:, 0])
    torch.testing.assert_close(benchmark.make_model().encoder(x)[:, 0], expected, atol=1e-4, rtol=1e-4)

    if family in ("ViTMAE", "VideoMAE"):
        with pytest.raises(InputError, match="takes only 32 pixels"):
            on_pictures(cifar, backbone=name, image_size=48)
    else:
        benchmark = on_pictures(cifar, backbone=name, weights=file, image_size=48)
        x, y = benchmark.samples.batch(torch.arange(3))
        assert x.shape == (3, 1, 3, 48, 48)
    for plugin in (training.L2PPromptPlugin(), training.CODAPromptPlugin(blocks=[0]), training.LoRAPlugin()):
        strategy = make(Naive, benchmark, plugins=[plugin])
        strategy.train(benchmark.train_stream[0])
        model = strategy.model
        benchmark.criterion(model(x), y).backward()
        moved = [p.grad is not None and bool(p.grad.any()) for p in model.encoder.inside.parameters()]
        assert moved and all(moved)
        torch.testing.assert_close(model.eval()(x)[1:2], model(x[1:2]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", [name for name in OURS if name != "afd"])
def test_every_baseline_works_and_keeps_no_frozen_weight(cifar, method):
    benchmark = on_pictures(cifar, augment=[v2.RandomHorizontalFlip()])
    frozen = weights(benchmark.samples.backbone)
    strategy = make(OURS[method], benchmark, epochs=4, batch=8)
    found = run_stream(strategy, benchmark, ["test_all"])
    assert found["scores"]["test_all"]["top1"]["matrix"][0][0] > 60
    assert same(frozen, weights(benchmark.samples.backbone)) and not strategy.model.encoder.state_dict()
    if method == "lwf":
        assert strategy.method.teacher.encoder.frozen.backbone is benchmark.samples.backbone


def test_a_trained_backbone_is_a_copy_and_is_never_cached(cifar):
    benchmark = on_pictures(cifar, train_backbone=True)
    frozen, strategy = weights(benchmark.samples.backbone), make(Naive, benchmark)
    x, _ = benchmark.samples.batch(torch.arange(3))
    before = strategy.model.encoder(x)
    strategy.train(benchmark.train_stream[0])
    assert not torch.allclose(strategy.model.encoder(x), before) and same(frozen, weights(benchmark.samples.backbone))


def test_a_picture_is_asked_about_once_while_there_is_room(cifar, monkeypatch):
    benchmark, asked = on_pictures(cifar), []
    encoder = benchmark.make_model().encoder
    x, _ = benchmark.samples.batch(torch.arange(8))
    expected = encoder.run(x)
    benchmark.samples.backbone.register_forward_hook(lambda _, inputs, output: asked.append(len(output)))
    monkeypatch.setattr(pictures, "CACHE_BYTES", 6 * 24 * 4)
    for rows in ([0, 1, 2, 2], [2, 1, 0], [3, 4, 5, 6, 0], [1, 0], [2]):
        torch.testing.assert_close(encoder.plain(x[rows]), expected[rows], atol=1e-5, rtol=1e-5)
    assert asked == [3, 4, 1] and len(encoder.frozen.known) == 6


@pytest.mark.parametrize("together", [False, True])
def test_only_steps_of_training_are_augmented(cifar, together):
    flipped = []

    class Watch(training.Method):
        def after_forward(self, strategy, **kwargs):
            flipped.append({x.numpy().tobytes() not in stored for x in strategy.mb_x})

        after_eval_forward = after_forward

    benchmark = on_pictures(cifar, augment=[v2.RandomHorizontalFlip()], augment_batches=together)
    stored = {x.numpy().tobytes() for x in benchmark.samples.batch(torch.arange(len(benchmark.items)))[0]}
    strategy = make(Naive, benchmark, epochs=8, plugins=[Watch()])
    strategy.train(benchmark.train_stream[0])
    assert set.union(*flipped) == {False, True} and {len(found) for found in flipped} == {1 if together else 2}
    flipped.clear()
    strategy.eval(benchmark.test_all_stream)
    assert set.union(*flipped) == {False}


class Wide(SmallViT):
    preprocessing = Preprocessing(size=(64, 96))

    def forward(self, pixels):
        return self.vit(torch.nn.functional.adaptive_avg_pool2d(pixels, 16))


def test_a_clip_is_five_frames_from_within_its_segment(tmp_path):
    (tmp_path / "videos").mkdir()
    for name in "ab":
        write_video(tmp_path / "videos" / f"{name}.mp4", np.arange(75) / 25, first=100 * (name == "b"))
    write_csv(
        tmp_path / "videos.csv",
        [["video", "task", "view", "split"], ["a", "t", "ego", "train"], ["b", "t", "ego", "test"]],
    )
    rows = [[name, *times] for name in "ab" for times in ([0, 0.4, "short"], [1, 3, "long"])]
    write_csv(tmp_path / "segments.csv", [["video", "start", "end", "label"], *rows])
    benchmark = ContinualRecognition(tmp_path, backbone=Wide)
    short, long, held_out, _ = (numbers(x.permute(0, 2, 3, 1)) for x in benchmark.samples.batch(torch.arange(4))[0])
    assert np.abs(np.subtract(short, [1, 3, 5, 7, 9])).max() <= 1 and held_out == [100 + n for n in short]
    assert np.abs(np.subtract(long, [30, 40, 50, 60, 70])).max() <= 1
    strategy = make(Naive, benchmark, plugins=[training.DualPromptPlugin()])
    strategy.train(benchmark.train_stream[0])
    x, _ = benchmark.samples.batch(torch.arange(4))
    torch.testing.assert_close(strategy.model.eval()(x)[2:3], strategy.model(x[2:3]), atol=1e-4, rtol=1e-4)


def test_bad_input_is_refused_before_training(cifar, data, tmp_path):
    class Blockless(Backbone):
        def forward(self, pixels):
            return pixels.flatten(1)

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "resnet.pt")
    for options, message in [
        ({"backbone": None}, "holds images"),
        ({"backbone": None, "image_size": 64}, "image_size needs a backbone"),
        ({"backbone": Blockless}, "has no blocks"),
        ({"backbone": SmallViT()}, "without brackets"),
        ({"backbone": "timm/test_resnet", "weights": tmp_path / "resnet.pt"}, "no plain ViT"),
        ({"backbone": "egovlpv2"}, "in a run ContinualRecognition.weights"),
        ({"image_size": 40}, "cannot take 40 x 40"),
        ({"augment": [v2.CenterCrop(8)]}, "changes them"),
        ({"augment": [v2.RandomHorizontalFlip]}, "v2 transforms"),
    ]:
        with pytest.raises(InputError, match=message):
            on_pictures(cifar, **options)
    with pytest.raises(InputError, match="video file"):
        ContinualRecognition(data, backbone=SmallViT)
    images = write_images(tmp_path / "images", range(6))
    Image.effect_noise((200, 200), 50).save(cut := images / "test" / "bee" / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.jpg: image is truncated"):
        on_pictures(images)


def arguments(method, data, out, binds):
    files = ["--gin=gin/scenarios/recognition.gin", f"--gin=gin/methods/{method}.gin"]
    small = ["--bind=HorizonPlugin.size=64"] * (method == "horizon")
    usual = ["--bind=ContinualRecognition.lr=0.02", "--bind=Run.stream=@ByClass()", "--bind=ByClass.step=2"]
    return ["run", *files, *usual, *small, *binds, f"--data={data}", f"--out={out}", "--epochs=3", "--device=cpu"]


@pytest.mark.parametrize(
    ("method", "more"),
    [
        ("vista_prompt", "VISTAPromptPlugin.averages=[0.9]"),
        ("l2p_prompt", "ContinualRecognition.augment=[@RandomHorizontalFlip()]"),
        ("dualprompt", "Recipe.restart=False"),
        ("coda_prompt", "Recipe.restart=False"),
        ("lora", "Run.plugins=[@LoRAPlugin, @EWCPlugin]"),
        ("lwf", "ContinualRecognition.train_backbone=True"),
        ("horizon", "HorizonPlugin.adapt_encoder=True"),
    ],
)
def test_a_run_resumes_predicts_and_goes_on(ce4l, tmp_path, monkeypatch, method, more):
    data = write_images(tmp_path / "data", range(4))
    binds = [*timm_binds(tmp_path), f"--bind={more}", "--bind=Run.checkpoint_minutes=0"]
    ce4l(*arguments(method, data, tmp_path / "whole", binds))
    interrupt_at(2 if method == "horizon" else 5, monkeypatch)
    ce4l(*arguments(method, data, tmp_path / "broken", binds), code=130)
    assert "Resuming after" in ce4l(*arguments(method, data, tmp_path / "broken", binds))
    whole, resumed = (load_run(tmp_path / name) for name in ("whole", "broken"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=1e-4, rtol=1e-3)
    stores_backbone = sum(value.numel() for value in whole.model.state_dict().values()) > 250_000
    assert stores_backbone == (method == "lwf")

    files = sorted(data.glob("test/*/*.png"))
    right = [answer["label"] == file.parent.name for answer, file in zip(whole.predict(files), files, strict=True)]
    assert 100 * np.mean(right) == pytest.approx(whole.results["headline"]["value"])
    write_video(tmp_path / "new.mp4", np.arange(10) / 25)
    assert whole.predict(tmp_path / "new.mp4")[0]["label"] in CLASSES

    ce4l("run", "--from", tmp_path / "whole", "--data", write_images(data, [4, 5]), "--out", tmp_path / "more")
    assert load_run(tmp_path / "more").predict(files[0])[0]["top5"].keys() - set(CLASSES[:4])
    assert len(results(tmp_path / "more")["tasks"]) == 3
    if method == "horizon":
        refusal = ce4l(
            "forget", tmp_path / "whole", "--data", data, "--where", "label=ant", "--out", tmp_path / "f", code=2
        )
        assert "trained on the first task" in refusal


def test_a_frozen_backbone_serves_teach_and_forget_and_must_stay_the_same(ce4l, tmp_path):
    data, other = write_images(tmp_path / "data", range(4)), write_images(tmp_path / "other", [4])
    assert "recognition: can run" in ce4l("check", data)
    ce4l(*arguments("horizon", data, tmp_path / "run", timm_binds(tmp_path)))
    run = load_run(tmp_path / "run")
    run.teach("eel", sorted(other.glob("train/*/*")))
    assert {answer["label"] for answer in run.predict(sorted(other.glob("test/*/*")))} == {"eel"}
    with pytest.raises(InputError, match="learned already"):
        run.teach("ant", data / "train/ant/0.png")
    run.forget(data, "label=bee")
    assert run.classes == ["ant", "cat", "dog", "eel"]
    assert "cannot be exported" in ce4l("export", tmp_path / "run", code=2)
    binds = timm_binds(tmp_path, seed=1)
    assert "other weights than in training" in ce4l("predict", tmp_path / "run", data / "test/ant/0.png", code=2)
    assert "different run" in ce4l(*arguments("horizon", data, tmp_path / "run", binds), code=2)
