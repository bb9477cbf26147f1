"""The roll-outs that a report shows."""

from collections.abc import Iterator

from ..errors import InputError
from ..files import read_versioned
from ..results import FILMS, FILMS_FORMAT
from .document import FilmStrip
from .headline import ranked_rows
from .study import Study

MAX_METHODS = 8


def film_strips(study: Study, problems: list[str]) -> Iterator[FilmStrip]:
    """Of each method's first run on the most views."""
    views = study.views[-1]
    for row in ranked_rows(study, views)[:MAX_METHODS]:
        run = row.on(views)[min(row.on(views))]
        if "folder" not in run or not (path := run["folder"] / FILMS).exists():
            continue
        try:
            films = [
                film
                for film in read_versioned(path, FILMS_FORMAT)["films"]
                if film["stream"] in study.main_streams(views)
            ]
            shown = [(f"{film['task']}: {'success' if film['success'] else 'failure'}", film["gif"]) for film in films]
        except (InputError, KeyError, TypeError):
            problems.append(f"{path}: is damaged, or of a later release.")
        else:
            yield FilmStrip(f"{row.label}, seed {run['seed']}, trained on {views}", shown)
