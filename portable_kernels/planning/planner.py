"""What every planner offers, and the order in which its configurations are tried."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from numbers import Integral
from typing import Annotated, Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar, get_args

import numpy as np

from portable_kernels.device.profile import Profile
from portable_kernels.errors import InputError, UnsupportedError, check_among
from portable_kernels.planning.layout import Layout
from portable_kernels.planning.plan import Origin, Plan, Schedule
from portable_kernels.planning.space import Entries, Space

Problem = TypeVar("Problem")
Config = TypeVar("Config")
Overrides: TypeAlias = tuple[tuple[str, Any], ...]
Layouts: TypeAlias = tuple[tuple[str, Layout], ...]

_MOST_GROUPS = 2**31 - 1  # NVIDIA's limit, and what the kernels' group_id() can count
_NARROWER = {"float64": "float32", "complex128": "complex64"}


class AtLeast(NamedTuple):
    """The allowed values of an entry of `config` that has no upper limit of its own."""

    least: int


Count: TypeAlias = Annotated[int, AtLeast(1)]


class Tuned(Protocol):
    """The stored entries of one operator on one device."""

    def find(self, dtype: str, bucket: str) -> Entries:
        """Those to fix, which are none where the heuristic stands."""

    def refuse(self, dtype: str, bucket: str, reason: object) -> None:
        """Reports that they cannot serve."""


@dataclass(frozen=True, eq=False)
class Planner(Generic[Problem, Config]):
    """An operator family's pure functions."""

    config_type: Any
    """A frozen dataclass of bools, ints and strings; its fields are the keys of `config=`.

    A field may be `Annotated` with the values that it allows: a tuple, a range or `AtLeast`.
    """
    problem: Callable[[Any, Mapping[str, Layout]], Problem]
    """Joins the call's settings and the layouts of its arrays."""
    default: Callable[[Problem, Profile, Mapping[str, Any]], Config]
    """The heuristic's configuration around the entries that the caller has fixed."""
    candidates: Callable[[Problem, Profile], Iterator[Mapping[str, Any]]]
    """Other entries worth fixing, the likeliest to launch anywhere last."""
    lower: Callable[[Problem, Config, Profile], Schedule]
    """Constants and launch sizes. Raises `InputError` for an impossible configuration."""
    explain: Callable[[Problem, Config], str]
    """The plan's `reason`."""
    space: Space
    """The tuner's moves and buckets. Users' files hold a bucket's text, so it never changes."""
    has_sycl_kernels: bool = False
    """Its plans for SYCL use committed SPIR-V, and so need no compiler."""

    def overrides(self, config: object) -> Overrides:
        """The caller's `config=` in hashable form, with its keys and their types checked."""
        if config is None:
            return ()
        if not isinstance(config, Mapping):
            raise InputError(f"config={config!r} must be a mapping, such as a plan's .config")
        types = self._types
        for key in config:
            if key not in types:
                raise InputError(f"config has no entry {key!r}; its entries are {', '.join(types)}")
        return tuple((k, _convert(k, config[k], types[k][0])) for k in types if k in config)

    def check_entries(self, entries: Entries) -> None:
        """Raises `InputError` for a value that no problem and no device can take."""
        for key, value in entries.items():
            match self._types[key]:
                case (_, AtLeast(least)):
                    if value < least:
                        raise InputError(f"{key}={value} must be at least {least}")
                case (_, allowed):
                    check_among(key, value, allowed)

    @cached_property
    def _types(self) -> dict[str, tuple[Any, ...]]:
        """Each key's type, and then any allowed values."""
        return {f.name: get_args(f.type) or (f.type,) for f in fields(self.config_type)}

    def plans(
        self,
        op: str,
        settings: Hashable,
        layouts: Layouts,
        profile: Profile,
        fixed: Overrides,
        tuned: Tuned | None = None,
    ) -> Iterator[Plan]:
        """The plan to run, then the plans to fall back on if a kernel cannot launch."""
        name, dtype = layouts[0][0], layouts[0][1].dtype
        if not profile.fp64 and dtype in _NARROWER:
            raise UnsupportedError(
                f"{name} is {dtype}, which {profile.name} lacks; convert it to {_NARROWER[dtype]} "
                "or choose a device that has it, such as the CPU"
            )
        problem = self.problem(settings, dict(layouts))
        if fixed:
            try:
                plan = self._plan(op, problem, profile, dict(fixed), "override")
            except InputError as error:
                raise InputError(f"config is impossible: {error}") from None
            yield plan
            return
        stored = tuned.find(dtype, bucket := self.space.bucket(problem)) if tuned else {}
        if tuned and stored and self.space.suits(problem, stored):
            try:
                yield self.tuned_plan(op, problem, profile, stored)
            except InputError as error:
                tuned.refuse(dtype, bucket, error)
        refusals, tried = [], []
        for entries in self._choices(problem, profile):
            try:
                plan = self._plan(op, problem, profile, entries, "heuristic")
            except InputError as error:
                refusals.append(error)
                continue
            if plan.config not in tried:
                tried.append(plan.config)
                yield plan
        if not tried:
            raise refusals[0]

    def _choices(self, problem: Problem, profile: Profile) -> Iterator[Entries]:
        """The heuristic's own first. The others are worked out only if that cannot launch."""
        yield {}
        yield from self.candidates(problem, profile)

    def tuned_plan(self, op: str, problem: Problem, profile: Profile, entries: Entries) -> Plan:
        """The plan around the entries of a search. Raises `InputError` if they are impossible."""
        return self._plan(op, problem, profile, dict(self.overrides(entries)), "tuned")

    def _plan(
        self, op: str, problem: Problem, profile: Profile, fixed: Mapping[str, Any], origin: Origin
    ) -> Plan:
        self.check_entries(fixed)
        config: Any = self.default(problem, profile, fixed)
        launches, scratch = self.lower(problem, config, profile)
        for launch in launches:
            if launch.local_memory > profile.local_memory:
                raise InputError(
                    f"{launch.kernel} would need {launch.local_memory} bytes of local memory, and "
                    f"{profile.name} has {profile.local_memory}; use a smaller work-group"
                )
            if launch.local_size[0] > profile.max_group_size:
                raise InputError(
                    f"{launch.kernel} would need work-groups of {launch.local_size[0]}, and "
                    f"{profile.name} allows {profile.max_group_size}"
                )
            if launch.global_size[0] // launch.local_size[0] > _MOST_GROUPS:
                raise InputError(
                    f"{launch.kernel} would need more than {_MOST_GROUPS} work-groups; "
                    "pass the array in parts"
                )
        reason = self.explain(problem, config)
        return Plan(op, profile.name, origin, reason, asdict(config), launches, scratch)


def _convert(key: str, value: object, kind: object) -> bool | int | str:
    is_bool = isinstance(value, bool | np.bool_)
    if kind is bool and is_bool:
        return bool(value)
    if kind is int and isinstance(value, Integral) and not is_bool:
        return int(value)
    if kind is str and isinstance(value, str):
        return str(value)
    wanted = "True or False" if kind is bool else "a whole number" if kind is int else "a string"
    raise InputError(f"config[{key!r}]={value!r} must be {wanted}")
