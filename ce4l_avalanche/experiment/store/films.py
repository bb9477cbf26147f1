"""A few roll-outs of the final model as short films, for TensorBoard and for the report's films.json."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary

from ...benchmarks import Benchmark
from ...evaluation.episodes import Episode
from ...evaluation.scoring import Outcome
from ...results import FILMS_FORMAT, Film

MAX_FILMS = 10
FRAME_MILLISECONDS = 150


def _as_gif(episode: Episode) -> str:
    first, *others = map(Image.fromarray, episode.film)
    gif = io.BytesIO()
    first.save(gif, "GIF", save_all=True, append_images=others, duration=FRAME_MILLISECONDS, loop=0)
    return base64.b64encode(gif.getvalue()).decode()


def kept_films(benchmark: Benchmark, outcomes: Mapping[str, Mapping[int, Sequence[Outcome]]]) -> dict[str, Any] | None:
    films: list[Film] = [
        {"stream": stream, "task": task, "success": episode.success, "gif": _as_gif(episode)}
        for stream, tasks in benchmark.stream_tasks.items()
        for number, task in enumerate(tasks[:MAX_FILMS])
        for episode, _ in outcomes.get(stream, {}).get(number, ())
        if isinstance(episode, Episode) and episode.film
    ]
    return {"format": FILMS_FORMAT, "films": films} if films else None


def log_films(writer: Any, films: Sequence[Film]) -> None:
    """TensorBoard plays a GIF among its images. torch's `add_video` does the same, but needs moviepy."""
    for film in films:
        image = Summary.Image(encoded_image_string=base64.b64decode(film["gif"]))
        value = Summary.Value(tag=f"roll_outs/{film['stream']}/{film['task']}", image=image)
        writer.file_writer.add_summary(Summary(value=[value]))
