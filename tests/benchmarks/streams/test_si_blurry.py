import numpy as np
import pytest
import torch
from avalanche.training import Naive
from PIL import Image
from small_pictures import on_pictures, timm_binds, write_cifar
from torch.nn import functional as F
from torchvision.datasets import ImageFolder

from ce4l_avalanche import training
from ce4l_avalanche.benchmarks import SiBlurry
from ce4l_avalanche.data import Records, Segment
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.errors import InputError
from ce4l_avalanche.experiment.loop import stages, train_and_score
from ce4l_avalanche.reporting.published import table_31

from helpers import SCENARIOS, make, results, shared


def dealt(stream, classes, each, seed):
    items = [Segment("all", "all", "train", None, None, None, n % classes, str(n)) for n in range(classes * each)]
    assigned = stream.assign(Records(items, [f"{n:03}" for n in range(classes)]), None, seed)
    return [[item for item in assigned.items if item.task == task] for task in assigned.tasks]


def test_cifar100_at_seed_1_has_the_task_sizes_of_the_published_rules():
    assert [len(task) for task in dealt(SiBlurry(), 100, 500, 1)] == [6500, 3000, 10264, 22000, 8236]


@pytest.mark.parametrize("seed", range(8))
def test_every_sample_comes_once_and_only_blurry_classes_spread(seed):
    for disjoint, blurry, most in [(50, 30, 11), (100, 50, 1), (0, 0, 0), (0, 100, 21)]:
        tasks = dealt(SiBlurry(5, disjoint, blurry), 21, 10, seed)
        assert sorted(int(item.text) for task in tasks for item in task) == list(range(210))
        spread = sum(sum(label in {item.label for item in task} for task in tasks) > 1 for label in range(21))
        assert spread <= most


def test_the_protocol_against_a_plain_loop(tmp_path):
    benchmark = on_pictures(write_cifar(tmp_path, train=12), stream=SiBlurry(3, 0, 30, 2, 10), online=4, seed=2)
    model = benchmark.make_model()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    test_x, test_y = benchmark.samples.batch(torch.tensor([r for t in benchmark.rows["test_all"].values() for r in t]))
    seen, count, due, tests = torch.zeros(6, dtype=torch.bool), 0, 10, []

    def accuracy():
        right = model(test_x).masked_fill(~seen, -torch.inf).argmax(1) == test_y
        return 100 * float(right[seen[test_y]].float().mean())

    for rows in benchmark.rows["train"].values():
        optimizer.state.clear()
        for x, y in map(benchmark.samples.batch, torch.tensor(rows).split(4)):
            seen[y] = True
            for _ in range(2):
                optimizer.zero_grad()
                F.cross_entropy(model(x).masked_fill(~F.one_hot(y, 6).any(0), -torch.inf), y).backward()
                optimizer.step()
            count += len(y)
            if count + len(y) > due:
                tests.append(accuracy())
                due += 10

    strategy = make(Naive, benchmark, benchmark.epochs, 4)
    train_and_score(strategy, benchmark, stages(strategy, benchmark.train_stream, 0, benchmark.test_points), None, 0)
    entry = strategy.evaluator.results()["scores"]["test_all"]["top1"]
    torch.testing.assert_close(strategy.model.state_dict(), model.state_dict(), atol=1e-3, rtol=0)
    assert len(tests) == 7 and len(set(tests)) > 1
    assert (entry["a_auc"], entry["a_last"]) == pytest.approx((np.mean(tests), accuracy()))


def test_masks_do_not_reach_what_is_distilled(tmp_path):
    benchmark = on_pictures(write_cifar(tmp_path), stream=SiBlurry(3, updates=1), online=4, seed=1)
    strategy = make(training.LwF, benchmark)
    strategy.train(benchmark.train_stream)
    assert strategy.method.teacher is not None and strategy.loss < 10


def test_it_needs_recognition(data):
    with pytest.raises(InputError, match="masks classes"):
        SCENARIOS["planning"](data, stream=SiBlurry())


def test_table_31s_gin_files_run_and_report(ce4l, tmp_path):
    binds = [*timm_binds(tmp_path), "--bind=RandomCrop.size=32", "--bind=SiBlurry.test_every=16"]
    files = ["--gin=gin/datasets/cifar100.gin", "--gin=gin/methods/vista_prompt.gin", "--bind=Run.batch_size=8"]
    printed = ce4l(
        "run", *files, *binds, "--data", write_cifar(tmp_path / "data"), "--out", tmp_path / "run", "--seed=1"
    )
    found = results(tmp_path / "run")
    assert "a_auc" in printed and found["stream"]["name"].endswith("pieces of 8")
    assert found["settings"]["Run.epochs"] == 3 and found["settings"]["VISTAPromptPlugin.boundaries"] == "even"
    assert "already finished" in ce4l("run", f"--gin={tmp_path}/run/config.gin", "--out", tmp_path / "run")
    ce4l("report", tmp_path / "run")
    page = (tmp_path / "run" / "report" / "index.html").read_text()
    assert "A_AUC" in page and "Table 31" not in page

    found["stream"]["classes"] = {"task1": list(map(str, range(100)))}
    table = table_31(type("Study", (), {"first": found}))
    assert {line.name: [cell.text for cell in line.cells] for line in table.lines}["VISTA-Prompt"] == ["81.10", "83.52"]


def test_the_real_cifar_files():
    layout = open_layout(folder := shared("cifar20"))
    records, stored = layout.segments(), (folder / "test.bin").read_bytes()
    assert layout.counts() == {"train": {"clips": 3000, "classes": 20}, "test": {"clips": 1000, "classes": 20}}
    last = records.items[-1]
    assert records.classes[last.label] == (folder / "fine_label_names.txt").read_text().split()[stored[-3073]]
    assert layout.image(last.video)[1, 2].tolist() == [stored[-3072 + 1024 * colour + 34] for colour in range(3)]


def test_cifar_files_that_cannot_be_read(tmp_path):
    write_cifar(tmp_path / "short").joinpath("fine_label_names.txt").write_text("ant\nbee\n")
    write_cifar(tmp_path / "cut").joinpath("test.bin").write_bytes(bytes(4000))
    (tmp_path / "pickled").mkdir()
    for name in ("train", "test", "meta"):
        (tmp_path / "pickled" / name).touch()
    for folder, message in [("short", "has 2 names"), ("cut", "not whole records"), ("pickled", "holds pickles")]:
        with pytest.raises(InputError, match=message):
            open_layout(tmp_path / folder).segments()


@pytest.mark.parametrize(("below", "name", "seed"), [("imagenet-r", "n0{}443537", 0), ("CUB/images", "00{}.Gull", 42)])
def test_the_splits_are_those_of_torchs_random_split(tmp_path, below, name, seed):
    for number in range(23):
        (folder := tmp_path / below / name.format(number % 3)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (9, 7)).save(folder / f"art_{number}.jpg")
    (tmp_path / below / "README.txt").touch()
    if seed:
        (tmp_path / "CUB" / "image_class_labels.txt").touch()
    images = ImageFolder(tmp_path / below)
    train, test = torch.utils.data.random_split(images, [18, 5], torch.Generator().manual_seed(seed))
    order = [*(train.indices if seed else sorted(train.indices)), *sorted(test.indices)]
    items = open_layout(tmp_path).segments().items
    assert [(str(item.video.footage), item.label) for item in items] == [images.samples[place] for place in order]
    assert [item.split for item in items] == ["train"] * 18 + ["test"] * 5
