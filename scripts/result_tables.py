"""The rows, data sets and columns of the tables in docs/results.md."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from result_data import as_it_is, with_few_examples, with_takes, with_unknown_classes

from ce4l_avalanche.results import Results

Read = Callable[[Sequence[Results]], float | None]
"""From the results of one seed on each of a table's data sets to a figure."""


class Data(NamedTuple):
    folder: str
    scenario: str
    binds: Sequence[str] = ()
    prepare: Callable[[Path, Path, int], tuple[Path, list[str]]] = as_it_is


class Row(NamedTuple):
    name: str
    method: str
    binds: Sequence[str] = ()
    scenario: str | None = None
    """In place of the data set's."""


class Table(NamedTuple):
    data: Sequence[Data]
    rows: Sequence[Row]
    columns: Mapping[str, Read]
    seeds: Sequence[int] = (0, 1, 2)
    orders: Sequence[int] = ()
    """The seeds' order seeds, if not their own."""


def at(metric: str, quantity: str = "final", stream: str | None = None, only: int | None = None) -> Read:
    """The mean over the test streams, or one `stream`, and over the data sets, or the `only` one."""

    def read(runs: Sequence[Results]) -> float | None:
        chosen = runs if only is None else [runs[only]]
        values = [
            run["scores"][name][metric][quantity]
            for run in chosen
            for name, key in run["streams"].items()
            if name in run["scores"] and key["split"] == "test" and stream in (None, name)
        ]
        return None if None in values else fmean(values)

    return read


def later_tasks(stream: str) -> Read:
    return lambda runs: fmean(runs[0]["scores"][stream]["top1"]["matrix"][-1][1:])


def of_task(task: int, only: int) -> Read:
    """Top-1 on the test clips of one task, with the views joined where there are several."""

    def read(runs: Sequence[Results]) -> float | None:
        scores = runs[only]["scores"]
        stream = min((name for name in scores if name.startswith("test")), key=len)
        return scores[stream]["top1"]["matrix"][-1][task]

    return read


def of_confidence(name: str, only: int, scale: int = 1) -> Read:
    def read(runs: Sequence[Results]) -> float | None:
        value = runs[only]["confidence"]["test"][name]
        return None if value is None else scale * value

    return read


SPLITS = [
    Data("gtea-split1", "segmentation", ["ContinualSegmentation.background=0"]),
    Data("gtea-split2", "segmentation", ["ContinualSegmentation.background=0"]),
    Data("salads-split1", "segmentation", ["ContinualSegmentation.background=0"]),
]
POOLED = {"Acc": at("acc", "pooled"), "Edit": at("edit", "pooled"), "F1@50": at("f1@50", "pooled")}
AFD_TRIAL = Data("gtea-split1", "../afd_trial")
ANSWERS = {"Accuracy": at("acc"), "Forgetting": at("acc", "forgetting")}
SHORT = ["Run.epochs=30"]
AIDS = ["ContinualSegmentation.centre=0.9", "ContinualSegmentation.viterbi=True"]
WHOLE_ASFORMER = ["ContinualSegmentation.head=@ASFormer", "ASFormer.window='whole'"]
SMALL_RANPAC = ["RanPACPlugin.size=2048"]

JOINT = Row("Joint", "joint")
HORIZON = Row("Horizon", "horizon")
RIDGE = Row("Horizon, `readout='ridge'`", "horizon", ["HorizonPlugin.readout='ridge'"])
ER = Row("ER", "er")
VISTA = Row("VISTA", "vista")
NEW_CLASSES = Row("VISTA, `new_classes`", "vista", ["VISTAPlugin.new_classes=True"])
REPLAY = [
    ER,
    Row("DER++", "derpp"),
    Row("ER-ACE, `mask_unseen`", "er_ace", ["ERACEPlugin.mask_unseen=True"]),
    Row("Balanced ER", "balanced_er"),
]
NO_REPLAY = [
    Row("Fine-tuning", "finetune"),
    Row("EWC", "ewc"),
    Row("LwF", "lwf"),
    Row("L2P+", "l2p"),
    Row("S-Prompt+", "sprompt"),
    VISTA,
]
CLOSED_FORM = [
    Row("NCM", "ncm"),
    Row("SLDA", "slda"),
    Row("FeCAM", "fecam"),
    Row("RanPAC, 2,048", "ranpac", SMALL_RANPAC),
]
ON_CLIPS = [
    JOINT,
    Row("Joint, linear probe", "joint", ["ContinualRecognition.head=@LinearProbe"]),
    Row("Joint, attentive probe", "joint", ["ContinualRecognition.head=@AttentiveProbe"]),
    *REPLAY,
    *NO_REPLAY,
    Row("S-Prompt+, `new_classes`", "sprompt", ["SPromptPlugin.new_classes=True"]),
    NEW_CLASSES,
    Row("VISTA, `new_classes`, `top_k=1`", "vista", [*NEW_CLASSES.binds, "VISTAPlugin.top_k=1"]),
    *CLOSED_FORM,
    Row("Horizon, 2,048", "horizon"),
    Row("Horizon, 4,096", "horizon", ["HorizonPlugin.size=4096"]),
    RIDGE,
]
ON_STREAMS = [JOINT, ER, Row("Balanced ER", "balanced_er"), VISTA, NEW_CLASSES, CLOSED_FORM[-1], HORIZON]
BY_CAMERA = {"Camera 1": at("top1", stream="test_view1"), "Camera 3": at("top1", stream="test_view3")}
CLIP_SETS = {"CaptainCook4D": "captaincook", "N-UCLA": "nucla", "UCF9": "ucf9"}
IN_USE = [
    REPLAY[-1],
    CLOSED_FORM[0],
    Row("SLDA, `shrinkage=0.1`", "slda", ["SLDAPlugin.shrinkage=0.1"]),
    CLOSED_FORM[-1],
    RIDGE,
    HORIZON,
]
COOKING = Data("captaincook", "segmentation", ["ContinualSegmentation.overlap='later'"])
A_STEP_A_SECOND = [
    *(data._replace(binds=[*data.binds, "Run.layout=@MSTCNData", "MSTCNData.fps=5"]) for data in SPLITS),
    COOKING,
]
"""The MS-TCN layout has a stride of 5. Its folders do not state their rate, and this one makes a second a step."""
SMALL_PICTURES = [
    "ContinualRecognition.backbone='timm/vit_small_patch16_224.augreg_in21k'",
    "ContinualRecognition.image_size=112",
    "SiBlurry.updates=1",
    "Run.batch_size=16",
]


def with_lookahead(row: Row, steps: int | None) -> Row:
    if steps is None:
        return row._replace(name=f"{row.name}, whole video")
    return row._replace(name=f"{row.name}, {steps}", binds=[*row.binds, f"ContinualSegmentation.lookahead={steps}"])


def with_aids(row: Row) -> Row:
    return row._replace(name=f"{row.name} + both", binds=[*row.binds, *AIDS])


TABLES = {
    "segmentation": Table(
        SPLITS,
        [
            Row("Joint, MS-TCN", "joint", SHORT),
            with_aids(Row("Joint, MS-TCN", "joint", SHORT)),
            Row("Joint, ED-TCN", "joint", scenario="edtcn"),
            with_aids(Row("Joint, ED-TCN", "joint", scenario="edtcn")),
            Row("Joint, MS-TCN++", "joint", [*SHORT, "ContinualSegmentation.head=@MSTCNPlus"]),
            Row("Joint, ASFormer, `window='whole'`", "joint", [*SHORT, *WHOLE_ASFORMER]),
            *map(with_aids, CLOSED_FORM),
            with_aids(Row("SLDA, `shrinkage=0.5`", "slda", ["SLDAPlugin.shrinkage=0.5"])),
            HORIZON,
        ],
        POOLED,
    ),
    "horizon": Table(
        SPLITS,
        [
            Row("Defaults", "horizon"),
            *(
                Row(f"`{setting}`", "horizon", [f"HorizonPlugin.{setting}"])
                for setting in ("viterbi=False", "centre=0.0", "centre=1.0", "growth=1", "size=512")
            ),
        ],
        POOLED | {f"Acc, {name}": at("acc", "pooled", only=n) for n, name in enumerate(["GTEA 1", "GTEA 2", "Salads"])},
    ),
    "gtea": Table(
        SPLITS[:1],
        [*(row._replace(binds=[*row.binds, *SHORT]) for row in (JOINT, *REPLAY, *NO_REPLAY)), HORIZON],
        POOLED | {"Forgetting (Acc)": at("acc", "forgetting")},
    ),
    "nucla": Table(
        [Data("nucla", "recognition")], ON_CLIPS, {"Top-1": at("top1"), "Forgetting": at("top1", "forgetting")}
    ),
    "ucf9": Table(
        [Data("ucf9", "recognition")], ON_CLIPS, {"Top-1": at("top1"), "Forgetting": at("top1", "forgetting")}
    ),
    "association": Table(
        [Data("nucla", "association"), Data("nucla", "association", ["ContinualAssociation.centre=True"])],
        [JOINT, Row("Fine-tuning", "finetune"), ER, VISTA, CLOSED_FORM[-1], HORIZON],
        {"Top-1": at("top1", only=0), "With `centre`": at("top1", only=1)},
    ),
    "by-class": Table(
        [Data("nucla", "recognition", ["Run.stream=@ByClass()", "ByClass.first=4", "ByClass.step=2"])],
        ON_STREAMS,
        {"At the end": at("top1", "pooled", "test"), "Average incremental": at("top1", "average_incremental", "test")},
    ),
    "by-view": Table(
        [Data("nucla", "recognition", ["Run.stream=@ByView()", "ByView.order=['view1','view3']"])],
        ON_STREAMS,
        {"Camera 1": at("top1", "pooled", "test_view1"), "Camera 3": at("top1", "pooled", "test_view3")},
    ),
    "later-views": Table(
        [Data("nucla", "recognition", ["Run.later_views='view3'"], prepare=with_takes)],
        [JOINT, ER, VISTA, Row("Horizon, `bridge=False`", "horizon", ["HorizonPlugin.bridge=False"]), HORIZON],
        {"Camera 1, later tasks": later_tasks("test_view1")} | BY_CAMERA,
        orders=[0, 3, 5],
    ),
    "few-examples": Table(
        [Data(folder, "recognition", prepare=with_few_examples) for folder in CLIP_SETS.values()],
        IN_USE,
        {
            title: of_task(task, only)
            for only, name in enumerate(CLIP_SETS)
            for title, task in ((f"{name}: new", 1), (f"{name}: old", 0))
        },
        seeds=range(5),
    ),
    "unknown": Table(
        [Data(folder, "recognition", prepare=with_unknown_classes) for folder in CLIP_SETS.values()],
        IN_USE,
        {
            f"{name}: {title}": of_confidence(key, only, scale)
            for only, name in enumerate(CLIP_SETS)
            for title, key, scale in (("AUROC", "unknown_auroc", 1), ("ECE", "ece", 100))
        },
        seeds=range(5),
    ),
    "delay": Table(
        A_STEP_A_SECOND,
        [
            with_lookahead(row, steps)
            for steps in (0, 2, 5, 10, None)
            for row in (with_aids(CLOSED_FORM[0]), with_aids(CLOSED_FORM[-1]), HORIZON)
        ],
        POOLED,
        seeds=[0],
    ),
    "stride": Table(
        [COOKING._replace(binds=[*COOKING.binds, f"ContinualSegmentation.stride={stride}"]) for stride in (1, 2, 4, 8)],
        [CLOSED_FORM[-1], with_aids(CLOSED_FORM[-1]), HORIZON],
        {f"Stride {stride}": at("acc", "pooled", "test_ego", only) for only, stride in enumerate((1, 2, 4, 8))},
        seeds=[0],
    ),
    "cifar20": Table(
        [Data("cifar20", "si_blurry", SMALL_PICTURES)],
        [
            Row("Linear head", "finetune"),
            Row("VISTA-Prompt", "vista_prompt"),
            Row("L2P", "l2p_prompt"),
            Row("DualPrompt", "dualprompt"),
            Row("CODA-Prompt", "coda_prompt"),
            HORIZON,
            Row("Horizon, `adapt_encoder=True`", "horizon", ["HorizonPlugin.adapt_encoder=True"]),
            Row("The same, `lr=5e-4`", "horizon", ["HorizonPlugin.adapt_encoder=True", "ContinualRecognition.lr=5e-4"]),
        ],
        {
            "Task 1, just learned": lambda runs: runs[0]["scores"]["test_all"]["top1"]["matrix"][0][0],
            "A_AUC": at("top1", "a_auc"),
            "A_last": at("top1", "a_last"),
        },
        seeds=[1],
    ),
    "cifar20-short": Table(
        [Data("cifar20", "si_blurry", [*SMALL_PICTURES, "Run.tasks=['task1']"])],
        [
            Row("VISTA-Prompt, `length=4`", "vista_prompt", ["VISTAPromptPlugin.length=4"]),
            Row("CODA-Prompt, `length=4`", "coda_prompt", ["CODAPromptPlugin.length=4"]),
        ],
        {"Task 1, just learned": lambda runs: runs[0]["scores"]["test_all"]["top1"]["matrix"][0][0]},
        seeds=[1],
    ),
    # docs/results.md leaves out these three, since GTEA has too little forgetting. They stay for released commands.
    "afd": Table([AFD_TRIAL], [JOINT, Row("Fine-tuning", "finetune"), ER, Row("AFD", "afd")], ANSWERS),
    "afd-ablations": Table(
        [AFD_TRIAL],
        [
            Row("AFD, no affordance tokens", "afd", ["ContinualVideoLanguage.affordances=False"]),
            Row("AFD, no router", "afd", ["ContinualVideoLanguage.routed=False"]),
            Row("AFD, fixed rank 8", "afd", ["ContinualVideoLanguage.rank=8", "ContinualVideoLanguage.max_rank=8"]),
            Row("AFD, no replay", "afd", ["AFDPlugin.replay_weight=0"]),
        ],
        ANSWERS,
    ),
    "afd-grounding": Table(
        [AFD_TRIAL._replace(binds=["ContinualVideoLanguage.answers='span'"])],
        [JOINT, Row("AFD", "afd")],
        {f"R@{k} at {iou}": at(f"r{k}@{iou}") for k in (1, 5) for iou in (0.3, 0.5)},
        seeds=[0],
    ),
}
