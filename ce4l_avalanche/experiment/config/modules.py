"""Importing the user's modules, and judging what a stored run may use of the modules that are loaded."""

import importlib
import site
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from avalanche.core import BasePlugin
from avalanche.logging import BaseLogger
from avalanche.training.templates import BaseTemplate
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ...benchmarks import Benchmark
from ...data import Encoder, Layout
from ...errors import InputError
from ...models import Slot
from ...parts import parameters
from ...paths import user_path
from ...training import Method
from .catalogue import in_catalogue


def import_module(name: str, folders: Sequence[Path], where: str) -> ModuleType:
    """Look in `folders`, then in the working folder, then wherever Python does."""
    top = name.partition(".")[0]
    for folder in (*folders, Path()):
        if top not in sys.modules and ((folder / f"{top}.py").is_file() or any((folder / top).glob("*.py"))):
            sys.path.insert(0, str(folder.absolute()))  # It stays, for the module's own imports and loader workers.
            importlib.invalidate_caches()
            break
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"{where}: {error}. Put it beside the gin file or in the working folder, or add its folder to PYTHONPATH."
        ) from None


def _module_at(path: Path) -> tuple[str, Path]:
    """A file's name as a module, with any packages around it, and the folder that it is then imported from."""
    words = [] if path.stem == "__init__" else [path.stem]
    folder = path.parent
    while (folder / "__init__.py").is_file():
        words.insert(0, folder.name)
        folder = folder.parent
    return ".".join(words), folder


def import_asked(names: Sequence[str | Path], flag: str = "--import") -> list[ModuleType]:
    """The modules of `--import`, each given by its name or by the path of its file."""
    modules = []
    for name in map(str, [names] if isinstance(names, str | Path) else names):
        where = f"{flag} {name}"
        if name.endswith("/") and Path(name, "__init__.py").is_file():
            name += "__init__.py"
        if not name.endswith(".py"):
            if not all(part.isidentifier() for part in name.split(".")):
                raise InputError(f"{where}: give a module's name, such as my_parts, or the path of its .py file.")
            modules.append(import_module(name, (), where))
            continue
        path = user_path(name)
        if not path.is_file():
            raise InputError(f"{where}: no such file. Check the path.")
        module, folder = _module_at(path.absolute())
        modules.append(import_module(module, [folder], where))
        if Path(modules[-1].__file__ or "").resolve() != path.resolve():
            raise InputError(f"{where}: another module is already called {module}. Rename your file.")
    return modules


def _is_installed(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    if file is None:
        return getattr(module, "__name__", None) != "__main__"  # A notebook has no file.
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(Path(file).is_relative_to(folder) for folder in libraries)


def own_folder(module: ModuleType) -> str | None:
    """The folder that a module was found in, unless it is an installed one."""
    top = sys.modules[module.__name__.partition(".")[0]]
    if _is_installed(module) or top.__name__ in ("__main__", __name__.partition(".")[0]):
        return None
    location = next(iter(top.__path__)) if hasattr(top, "__path__") else top.__file__
    return str(Path(location or "").absolute().parent)


def _is_users_part(target: Any) -> bool:
    """Many modules are loaded that the user never asked for, so this goes by what the class is."""
    if not isinstance(target, type):
        return False
    if issubclass(target, Benchmark | Encoder | Layout | Slot | Method):
        return True
    if issubclass(target, nn.Module) and list(parameters(target))[:2] == ["width", "outputs"]:
        return True
    is_part = issubclass(target, nn.Module | BaseLogger | BasePlugin | BaseTemplate | Optimizer | LRScheduler)
    return is_part and not _is_installed(sys.modules.get(target.__module__))


def stored_run_may_call(target: Any, asked: Sequence[ModuleType]) -> bool:
    """It may call our catalogue, the user's parts once they are imported, and what the `asked` modules define."""
    home = getattr(target, "__module__", None) or ""
    defined_in_asked = any(f"{home}.".startswith(f"{module.__name__}.") for module in asked)
    return in_catalogue(target) or defined_in_asked or _is_users_part(target)
