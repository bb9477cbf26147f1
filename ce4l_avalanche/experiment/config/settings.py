"""The complete settings of one run: what it is made of, what decides its result, and a file that repeats it."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from types import ModuleType
from typing import Any

from torch import nn
from torch.optim import Optimizer

from ...benchmarks import Benchmark
from ...benchmarks.base import StreamOptions
from ...benchmarks.streams.earlier import Earlier
from ...engine import Acceleration, Recipe
from ...errors import InputError
from ...parts import constructors, is_literal, name_of, parameters
from ...results import Values
from ...roles import Role, role_of
from .catalogue import OURS, in_catalogue, written_name
from .checks import bindable
from .gin_state import registration
from .modules import own_folder
from .references import Bindings, Key, Reference, as_reference, references_in
from .run import Run
from .statements import Binding
from .writing import as_json, literal


def is_helper(target: Any) -> bool:
    """Whether the user decorated it. Their own code may then call it, so its bindings always count."""
    return registration(target) is not None and not in_catalogue(target)


def plain_defaults(target: Any, skip: int = 0) -> dict[str, Any]:
    """Those that can be passed with no effect, of all but the first `skip` parameters.

    That rules out a base class's, which the subclass may set, and any that gin may fill in from a decorated base.
    """
    if any(registration(base) for base in getattr(target, "__mro__", ())[1:]):
        return {}
    own, _ = constructors(target)[0]
    known = bindable(target)
    return {name: p.default for name, p in list(own.items())[skip:] if name in known and is_literal(p.default)}


class Settings:
    """What `load_settings` gives.

    :param run: whose parts are references into `bindings`.
    :param modules: all that the user imported.
    """

    def __init__(self, run: Run, bindings: Bindings, modules: Sequence[ModuleType]) -> None:
        assert isinstance(run.scenario, Reference)
        self.run = run
        self.scenario = run.scenario
        self.bindings = bindings
        self.modules = modules
        self.unused: list[Binding] = []
        """Bindings from the command line for something that this run does not use."""
        self.notes: list[str] = []
        self.overruled: list[str] = []
        """Each binding from the command line that a later one, or a flag, overrides."""
        self.given: dict[tuple[Key, str], str] = {}
        """The settings that the user gave, and not a bundled file, each with the place where."""
        self.lacked: Values = {}
        """Those that a stored run lacks, where this one has the values that stand in for them."""
        self.adopted: set[str] = set()
        """Those of them that `adopt` had to set."""
        self.from_budget: Values = {}
        """Those that the budget overrules, with their new values. They are known once the method has been made."""

        optimising = [Reference(Recipe, (), bindings), Reference(Acceleration, (), bindings)]
        self._shared = list(bindings.reached_from([run.scenario, run.layout, run.stream, *optimising]))
        self._chosen_parts = self._parts_named_by(Role.CHOICE)
        self._training_parts = {*bindings.reached_from(optimising), *self._parts_named_by(Role.TRAINING)}
        self.helper_keys: list[Key] = []
        """Those of all that the user decorated and bound, and of whatever it refers to."""
        for scope, target in bindings.table:
            if is_helper(target):
                scopes = tuple(scope.split("/")) if scope else ()
                self.helper_keys += bindings.reached_from(Reference(target, scopes, bindings))
        of_method = list(bindings.reached_from([run.strategy, run.plugins]))
        of_loggers = list(bindings.reached_from(run.loggers))
        self._logging_parts = set(of_loggers).difference(self._shared, of_method)
        self._keys = list(dict.fromkeys([("", Run), *self._shared, *of_method, *self.helper_keys, *of_loggers]))
        self._defaults = self._find_defaults()

        short_names = Counter(name_of(target) for target in {target for _, target in self._keys} | set(OURS.values()))
        self._clashing = {name for name, count in short_names.items() if count > 1}

    def _parts_named_by(self, role: Role) -> set[Key]:
        """By the settings of this `role` that all methods share."""
        bound = ((key, name, value) for key in self._shared for name, value in self.bindings.table.get(key, {}).items())
        values = [value for key, name, value in bound if role in role_of(key[1], name, Role.PROBLEM)]
        return set(self.bindings.reached_from(values, self.scenario.scopes))

    def _find_defaults(self) -> dict[Any, dict[str, Any]]:
        parts = references_in([self.scenario, self.run.stream, self.run.strategy, self.run.plugins])
        defaults = {target: plain_defaults(target) for target in (*(part.func for part in parts), Recipe, Acceleration)}
        head = self.scenario.keywords.get("head")
        if isinstance(head, Reference):
            own, _ = constructors(head.func)[0]
            if fixed := [name for name in list(own)[:2] if name in head.within(self.scenario.scopes).keywords]:
                raise InputError(f"{name_of(head)}.{fixed[0]} follows from the data. Remove its binding.")
            defaults[head.func] = plain_defaults(head.func, skip=2)
        return defaults

    def adopt(self, lacked: Values) -> bool:
        """Take the values that stand in for what a stored run `lacked`, but for any that the user gave.

        Returns whether that changed anything.
        """
        now, before = self.every(), len(self.adopted)
        parts = {self._label(target): target for _, target in self._keys}
        for setting, value in lacked.items():
            owner, _, name = setting.rpartition(".")
            if setting in now and now[setting] != value:
                key = ("", parts[owner])
                if (key, name) in self.given or (key[1] is Run and name in self.bindings.of(Run, ())):
                    continue
                (vars(self.run) if key[1] is Run else self.bindings.table.setdefault(key, {}))[name] = value
                self.adopted.add(setting)
            self.lacked[setting] = value
        return len(self.adopted) > before

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self.gin() == other.gin()

    def uses(self, key: Key) -> bool:
        return key in self._keys

    def _values(self, key: Key) -> dict[str, Any]:
        scope, target = key
        if target is Run:
            folders = dict.fromkeys(filter(None, map(own_folder, self.modules)))
            return vars(self.run) | {"import_paths": list(folders)}
        defaults = {} if scope else self._defaults.get(target, {})
        return defaults | self.bindings.table.get(key, {})

    @property
    def arguments(self) -> dict[Any, dict[str, Any]]:
        """For each part in use, its values outside any scope."""
        return {target: self._values((scope, target)) for scope, target in self._keys if not scope}

    def _label(self, target: Any) -> str:
        """A part's name in results: the short one, unless another part has it too."""
        short = name_of(target)
        return written_name(target) if short in self._clashing else short

    def _owner(self, key: Key) -> str:
        scope, target = key
        return f"{scope}/{self._label(target)}" if scope else self._label(target)

    def name(self, key: Key, argument: str) -> str:
        """As in `flat`."""
        return f"{self._owner(key)}.{argument}"

    def _usual_role(self, key: Key) -> Role:
        """A part that a choice names, such as a head, is a choice with all its arguments."""
        if key in self._logging_parts:
            return Role.INCIDENTAL
        if key in self._training_parts:
            return Role.CHOICE | Role.TRAINING
        if key in self._chosen_parts:
            return Role.CHOICE
        return Role.PROBLEM if key[1] is Run or key in self._shared else Role.CHOICE | Role.METHOD

    def roles(self) -> dict[str, Role]:
        """Of every setting, also the incidental ones."""
        return {
            self.name(key, name): role_of(key[1], name, self._usual_role(key))
            for key in self._keys
            for name in self._values(key)
        }

    def _flatten(self, by_key: Mapping[Key, Mapping[str, Any]]) -> Values:
        return {self.name(key, n): as_json(v, self._label) for key, values in by_key.items() for n, v in values.items()}

    def every(self) -> Values:
        """Every setting, as JSON values."""
        return self._flatten({key: self._values(key) for key in self._keys})

    def flat(self) -> Values:
        """Those that decide the result."""
        roles = self.roles()
        return {name: value for name, value in self.every().items() if Role.INCIDENTAL not in roles[name]}

    def defaults(self) -> Values:
        """In the form of `every`, for the parts whose defaults are known."""
        return self._flatten({("", target): values for target, values in self._defaults.items()})

    def of_scenario(self, argument: str) -> str:
        """The name of one of the scenario's settings."""
        return self.name(("", self.scenario.func), argument)

    def shared_parts(self) -> list[str]:
        """The owners in `flat` that are not the method's. Runs share a table only if these agree."""
        return ["Run", *dict.fromkeys(self._owner(key) for key in self._shared)]

    def users_parts(self) -> dict[str, str]:
        """The full name behind each name in `flat` that is the user's."""
        deciding = (key[1] for key in self._keys if key not in self._logging_parts)
        return {self._label(target): written_name(target) for target in deciding if not in_catalogue(target)}

    def gin(self, without: Container[str] = ()) -> str:
        """A file that repeats the run, `without` some settings such as "Run.holdout"."""
        modules = [module.__name__ for module in self.modules]
        modules += [target.__module__ for _, target in self._keys if not in_catalogue(target) and target.__module__]
        blocks = ["\n".join(f"import {module}" for module in dict.fromkeys(modules))]
        for scope, target in self._keys:
            owner = f"{scope}/{written_name(target)}" if scope else written_name(target)
            values = {name: v for name, v in self._values((scope, target)).items() if f"{owner}.{name}" not in without}
            blocks.append("\n".join(f"{owner}.{name} = {literal(value)}" for name, value in values.items()))
        return "\n\n".join(filter(None, blocks)) + "\n"

    def make_benchmark(self, earlier: Earlier | None = None) -> Benchmark:
        run = self.run
        options = {name: getattr(run, name) for name in ("features", "views", "seed", "tasks", "split")}
        # The others reach the scenario only where they are set, so that a user's scenario need not know them.
        optional = {name: value for name, value in vars(run).items() if name in StreamOptions.__annotations__}
        optional |= {"stream": run.stream and run.stream(), "earlier": earlier}
        optional["classes_as_read"] = (run.classes_as_read and "classes_as_read" in parameters(self.scenario)) or None
        is_one_pass = getattr(optional["stream"], "one_pass", None) and not run.online
        if (run.online is True or is_one_pass) and run.batch_size:
            optional["online"] = run.batch_size
        options |= {name: value for name, value in optional.items() if value is not None}
        if self.bindings.of(Recipe, ()):
            options["recipe"] = Reference(Recipe, (), self.bindings)()
        if self.scenario.scopes:  # A head is made only later, but still inside the scenario's scope.
            references = {name: v for name, v in self.scenario.keywords.items() if isinstance(v, Reference)}
            options |= {name: reference.within(self.scenario.scopes) for name, reference in references.items()}
        benchmark = self.scenario(run.data, **options)
        if run.metric:
            benchmark.lead_with(run.metric)
        if run.val_only:
            benchmark.score_val_only()
        benchmark.criterion.acceleration = Reference(Acceleration, (), self.bindings)()
        return benchmark

    def make_plugins(self) -> list[Any]:
        """A plugin that needs the model or the optimiser stays a reference, for `with_model` to make."""
        return [plugin if _needs(plugin) else made(plugin) for plugin in self.run.plugins]


def made(part: Any, **arguments: Any) -> Any:
    """Call a reference. A class of Avalanche's or torch's refuses its settings with errors of many kinds."""
    try:
        return part(**arguments)
    except (ValueError, TypeError, AssertionError) as error:
        if isinstance(error, InputError) or not in_catalogue(part.func):
            raise
        raise InputError(f"{name_of(part)} refuses its settings: {str(error) or 'see its documentation'}") from error


def _needs(plugin: Any) -> set[str]:
    own, _ = constructors(plugin.func)[0]
    required = {name for name, parameter in own.items() if parameter.default is parameter.empty}
    unbound = required - set(plugin.keywords)
    return (unbound & {"model"}) | (required & {"scheduler"})


def with_model(plugin: Any, model: nn.Module, optimizer: Optimizer) -> Any:
    """Make one of `make_plugins`' references, such as `CWRStarPlugin` or `LRSchedulerPlugin`."""
    if not isinstance(plugin, Reference):
        return plugin
    arguments: dict[str, Any] = {"model": model} if "model" in _needs(plugin) else {}
    if isinstance(scheduler := as_reference(plugin.keywords.get("scheduler")), Reference):
        arguments["scheduler"] = made(scheduler.within(plugin.scopes), optimizer=optimizer)
    return made(plugin, **arguments)
