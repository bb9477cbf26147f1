"""The scenarios that `ce4l check` and `ce4l simulate` know: ours, and those in the modules of `--import`."""

from collections.abc import Sequence
from types import ModuleType

from ... import benchmarks
from ...benchmarks import Benchmark, Needs
from ...errors import require_choice
from ...parts import constructors


def _can_be_asked(scenario: type[Benchmark]) -> bool:
    """Not a base class for others, nor one that needs a setting."""
    if scenario.__subclasses__() and not hasattr(scenario, "name"):
        return False
    own, _ = constructors(scenario)[0]
    return all(parameter.default is not parameter.empty for name, parameter in own.items() if name != "data")


def _defined_in(module: ModuleType) -> list[type[Benchmark]]:
    classes = [value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Benchmark)]
    return [cls for cls in classes if f"{cls.__module__}.".startswith(f"{module.__name__}.") and _can_be_asked(cls)]


def known_scenarios(modules: Sequence[ModuleType] = ()) -> list[type[Benchmark]]:
    theirs = (scenario for module in modules for scenario in _defined_in(module))
    return list(dict.fromkeys([*benchmarks.BUILT_IN.values(), *theirs]))


def named_scenario(name: str, modules: Sequence[ModuleType] = ()) -> Needs:
    """By the name of a variant, or by the name that its variants share."""
    known = [(cls, *variant) for cls in known_scenarios(modules) for variant in cls.needs_by_name().items()]
    by_name = {getattr(cls, "name", own): needs for cls, own, needs in known} | {own: needs for _, own, needs in known}
    require_choice("--scenario", name, by_name)
    return by_name[name]
