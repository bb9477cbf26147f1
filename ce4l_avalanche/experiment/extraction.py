"""`ce4l extract`, with an encoder that may be the user's."""

from dataclasses import replace

from ..data.layout import Layout
from ..data.video.extract import Outcome, Request, extract
from ..errors import InputError, suggest
from .config.modules import import_asked
from .execution import choose_device


def _find_class(module: str, name: str) -> object:
    (imported,) = import_asked([module], "--encoder")
    if not hasattr(imported, name):
        raise InputError(f"--encoder {module}:{name}: that module has no {name}.{suggest(name, vars(imported))}")
    return getattr(imported, name)


def extract_features(layout: Layout, request: Request, device: str) -> Outcome:
    if ".py:" in request.encoder:  # It is recorded by its module's name, which holds on any machine.
        file, _, name = request.encoder.rpartition(":")
        request = replace(request, encoder=f"{import_asked([file], '--encoder')[0].__name__}:{name}")
    return extract(layout, request, choose_device(device), _find_class)
