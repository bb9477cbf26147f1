"""Invented annotations in EgoExoLearn's layout, for the demo."""

import io
import itertools
import json
import random
import tarfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ..derived import PLAN_STEPS
from ..layouts.egoexolearn import benchmarks as layout
from ..layouts.egoexolearn.language import MOMENTS, QUESTIONS

VERBS = ["wash", "peel", "cut", "mix", "pour", "fry", "stir", "season", "boil", "drain", "serve", "wipe"]
NOUNS = ["pot", "pan", "egg", "rice", "onion", "tofu", "bowl", "knife", "oil", "leek", "fish", "plate"]
SPLITS = ["train"] * 4 + ["val", "test", "test"]
STEPS_IN_A_VIDEO = 14


class _Step(NamedTuple):
    video: str
    view: str
    split: str
    label: int
    start: float
    end: float

    @property
    def text(self) -> str:
        return f"{VERBS[self.label]} the {NOUNS[self.label * 5 % len(NOUNS)]}"


def write_demo_labels(root: Path) -> None:
    """Five tasks, each a loop over six of twelve steps, filmed seven times from each view."""
    rng = random.Random(0)
    files: dict[str, list[str]] = defaultdict(list)
    meta, videos = [], {}
    for number in range(1, 6):
        recipe = rng.sample(range(len(VERBS)), 6)
        for view, (take, split) in itertools.product(layout.VIEWS, enumerate(SPLITS)):
            name, time, place, steps = f"demo-task{number}-{view}-{take}", 1.0, rng.randrange(6), []
            for _ in range(STEPS_IN_A_VIDEO):
                length = rng.choice([2.0, 2.4, 3.0, 3.6])
                steps.append(_Step(name, view, split, recipe[place % 6], time, round(time + length, 1)))
                time, place = round(time + length + rng.choice([0, 0, 0.6]), 1), place + rng.choice([1, 1, 1, 1, 2])
            frames = round((time + 1) * layout.I3D_RATE)
            meta.append({"video_uid": name, "num_frames": frames, "fps": 25.0, "view": view, "task": f"task{number}"})
            videos[name] = steps
            _add_video(files, steps, frames, rng)
    _add_skill(files, rng)
    for split in ("val", "test"):
        steps = [step for video in videos.values() for step in video if step.split == split]
        files[f"{layout.ASSOCIATION}/association_{split}_hard.json"] = [json.dumps(_questions(steps, rng))]
    names = [{"key": verb, "value": str(number)} for number, verb in enumerate(VERBS, 1)]
    files[layout.META], files[f"{layout.SEGMENTATION}/semantic_en.json"] = [json.dumps(meta)], [json.dumps(names)]
    for target, words in (("verb", VERBS), ("noun", NOUNS)):
        files[f"{layout.ANTICIPATION}/valid_{target}s.txt"] = [str(index) for index in range(len(words))]
        files[f"annotations/narration_{target}_taxonomy.csv"] = ["label", *words]
    for name, lines in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("\n".join(lines), encoding="utf-8")
    with tarfile.open(root / MOMENTS, "w:gz") as archive:
        for name, steps in videos.items():
            data = json.dumps(
                [{"start": s.start, "end": s.end, "textAttribute_en": s.text} for s in steps[:4]]
            ).encode()
            member = tarfile.TarInfo(f"l1/{name}.json")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def _add_video(files: dict[str, list[str]], steps: list[_Step], frames: int, rng: random.Random) -> None:
    name, view, split = steps[0][:3]
    labels = ["0"] * frames
    actions = files[f"{layout.ANTICIPATION}/{view}_{split}_valid.csv"]
    narrations = files[f"{layout.ASSOCIATION}/{view}_train.csv"]
    actions[:1] = ["video_id,start_sec,end_sec,verb,noun"]
    narrations[:1] = ["video_uid,start_sec,end_sec,narration_en"]
    for index, step in enumerate(steps):
        first, last = round(step.start * layout.I3D_RATE), round(step.end * layout.I3D_RATE)
        labels[first:last] = [str(step.label + 1)] * (last - first)
        actions.append(f"{name},{step.start},{step.end},[{step.label}],[{step.label * 5 % len(NOUNS)}]")
        if split == "train":
            narrations.append(f"{name},{step.start},{step.end},{step.text}")
        if len(plan := [later.label for later in steps[index + 1 : index + 1 + PLAN_STEPS]]) == PLAN_STEPS:
            files[f"{layout.PLANNING}/{split}_{view}_anno_list.txt"].append(f"{name}|{step.end}|{plan}")
    files[f"{layout.SEGMENTATION}/gts_fps25/{name}.txt"] = labels
    files[f"{layout.SEGMENTATION}/splits/{view}_{split}_annotations.bundle"].append(f"{name}.txt")
    for word, step in (("first", steps[0]), ("last", steps[-1])):
        options = rng.sample([VERBS[step.label], *rng.sample(VERBS[: step.label] + VERBS[step.label + 1 :], 2)], 3)
        prompt = f"<video>\nWhat is done {word}?" + "".join(f"\n({a}) {b}" for a, b in zip("ABC", options, strict=True))
        turns = [{"value": prompt}, {"value": "ABC"[options.index(VERBS[step.label])]}]
        files[QUESTIONS].append(json.dumps({"conversations": turns, "image": {"video": f"{name}.mp4"}}))


def _add_skill(files: dict[str, list[str]], rng: random.Random) -> None:
    """Clips are numbered from best to worst, and every third is held out."""
    for action in ("18", "06", "20", "13"):
        pairs = [pair for pair in itertools.combinations(range(30), 2) if pair[1] - pair[0] > 3]
        for better, worse in rng.sample(pairs, 220):
            split = "val" if 0 in (better % 3, worse % 3) else "train"
            files[f"{layout.SKILL}/skill_{split}.txt"].append(f"{action}_demo_{better}_0 {action}_demo_{worse}_0")


def _questions(steps: list[_Step], rng: random.Random) -> dict[str, object]:
    def clip(step: _Step) -> dict[str, object]:
        return {"video_uid": step.video, "start_sec": step.start, "end_sec": step.end, "narration_en": step.text}

    questions: dict[str, object] = {}
    for query in steps[::2]:
        others = [step for step in steps[::2] if step.view != query.view]
        if matches := [step for step in others if step.label == query.label]:
            choices, answer = rng.sample([s for s in others if s.label != query.label], 19), rng.randrange(20)
            choices.insert(answer, rng.choice(matches))
            questions[str(len(questions))] = {
                "types": 1 if query.view == "ego" else 2,
                "query": clip(query),
                "choices": {str(index): clip(choice) for index, choice in enumerate(choices)},
                "answer": answer,
            }
    return questions
