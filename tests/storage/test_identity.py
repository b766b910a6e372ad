"""What makes two experiments the same, whatever becomes of the code or the processor."""

import dataclasses
import inspect
import json
import platform
from typing import NamedTuple

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.core.struct import Struct
from jaxdec.models.bandits import glm
from jaxdec.models.episodic.reward_scale import Scale
from jaxdec.models.mdps.own_units import GymnasiumMDP, Outcomes
from jaxdec.models.mdps.tabular import OneStepMDP
from jaxdec.storage import format_2, names
from jaxdec.storage.fingerprint import Identity, described, fingerprint
from tests.samples.catalogue import SAMPLES
from tests.storage.test_samples import built
from tests.support.processes import finish, start


def stored(value):
    return json.loads(json.dumps(Identity({"given": value}).sketches))


def changes(before, after):
    return described(Identity({"given": after}).differences(stored(before)))


def records_in(value):
    if dataclasses.is_dataclass(value) or names.is_named_tuple(value):
        yield type(value)
        for attribute in names.field_defaults(value):
            yield from records_in(getattr(value, attribute))


@pytest.mark.slow
def test_every_class_that_a_user_can_pass_has_a_stored_name():
    passed = {kind for kind in vars(jd.pure).values() if inspect.isclass(kind)}
    passed = {kind for kind in passed if issubclass(kind, jd.models.ModelClass)}
    for name, sample in SAMPLES.items():
        passed |= set(records_in(built(name))) | {*records_in(sample.learner)}
        passed |= set(records_in(sample.truth))
    passed -= {OneStepMDP, GymnasiumMDP, Outcomes}  # they are stored as a plain TabularMDP
    assert {kind for kind in passed if kind.__module__.startswith("jaxdec")} <= {*names.CLASSES}
    assert len(set(names.CLASSES.values())) == len(names.CLASSES)


def test_every_field_of_format_2_is_still_stored_under_its_name():
    kinds = {name: kind for kind, name in names.CLASSES.items()}
    for name, fields in format_2.FIELDS.items():
        kind = kinds[name]
        kept = {names.field_name(kind, f.name) for f in dataclasses.fields(kind)}
        assert fields.keys() <= kept | {path.split(".")[1] for path in names.SOLVER_SETTINGS}


def later_release(monkeypatch, kind, name, renames=None, **fields):
    """A class that takes the place of `kind`, and has these fields with these defaults."""
    body = {"__module__": kind.__module__, "__annotations__": dict.fromkeys(fields, object)}
    body |= dict.fromkeys(["init", "act", "update"]) | fields
    successor = type(name, (jd.learners.Learner,), body)
    monkeypatch.setitem(names.CLASSES, successor, names.CLASSES[kind])
    monkeypatch.setitem(names.FIELDS, successor, renames or {})
    return successor


def is_same(before, after):
    """In each format."""
    return not changes(before, after), format_2.digest(before) == format_2.digest(after)


def test_renaming_and_reordering_change_nothing(monkeypatch):
    before = jd.learners.InverseGapWeighting(3.0)
    fields = {"_oracle": None, "_speed": 30.0, "oracle": None}
    renames = {"_oracle": "estimator", "_speed": "rate"}
    kind = later_release(monkeypatch, type(before), "_Renamed", renames, **fields)
    assert is_same(before, kind(before.estimator, 3.0)) == (True, True)
    assert is_same(before, kind(before.estimator, 4.0)) == (False, False)


def test_renaming_a_link_changes_nothing(monkeypatch):
    link = glm.LINKS["cloglog"][0]
    before = fingerprint(link), format_2.digest(link)
    monkeypatch.setattr(link, "__name__", "_renamed")
    assert (fingerprint(link), format_2.digest(link)) == before
    assert fingerprint(glm.LINKS["identity"][0]) != before[0]


def test_a_changed_default_is_another_experiment(monkeypatch):
    before = jd.learners.UCB()
    kind = later_release(monkeypatch, type(before), "UCB", width=0.75)
    assert changes(before, kind()) == "given (width)"
    assert is_same(before, kind()) == (False, False)
    assert is_same(before, kind(0.5)) == (True, True)


@pytest.mark.parametrize("default", [None, False, 2.5, jd.estimators.TemperedAggregation()])
def test_a_new_field_counts_once_it_leaves_its_default(monkeypatch, default):
    before = jd.learners.UCB()
    kind = later_release(monkeypatch, type(before), "UCB", width=0.5, extra=default)
    assert is_same(before, kind()) == (True, True)
    assert is_same(before, kind(extra=7)) == (False, False)
    assert changes(before, kind(extra=jd.estimators.Vovk())) == "given (extra)"
    assert changes(kind(extra=7), before) == "given (extra)"


def test_a_named_tuple_may_be_reordered_and_given_a_field(monkeypatch):
    class Later(NamedTuple):
        unit: float = 1.0
        offset: float = 0.0
        extra: bool = False

    Later.__module__ = Scale.__module__
    monkeypatch.setitem(names.CLASSES, Later, "Scale")
    assert is_same(Scale(0.0, 3.0), Later(3.0)) == (True, True)
    assert is_same(Scale(0.0, 3.0), Later(3.0, extra=True)) == (False, False)
    assert is_same(Scale(0.0, 3.0), Later(0.0, 3.0)) == (False, False)


def test_the_fields_of_a_users_class_count_by_name_and_value():
    def version(**fields):
        body = {"__annotations__": dict.fromkeys(fields, float)}
        return type("Mine", (Struct,), body | fields)()

    assert not changes(version(a=1, b=2), version(b=2.0, a=1.0, c=3))
    assert changes(version(a=1, b=2), version(a=2, b=1)) == "given (a, b)"
    assert changes([version(a=1), version(a=2)], [version(a=1), version(a=3)]) == "given (1.a)"
    first, second = (NamedTuple("Pair", [(name, int) for name in order]) for order in ("ab", "ba"))
    assert not changes(first(a=1, b=2), second(a=1, b=2))
    assert changes(first(1, 2), second(1, 2))


@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_rounding_never_counts_even_at_the_edges_of_decimals(size):
    rng = np.random.default_rng(size)
    for scale in (1e-200, 1, 1e200):
        edges = scale * (rng.integers(-(10**8), 10**8, size) + 0.5) / 10**8
        assert not changes(edges, edges * (1 + 1e-14 * rng.uniform(-1, 1, size)))
        assert not changes(edges, np.nextafter(edges, np.inf))


def test_any_one_entry_counts_however_small_it_is():
    rng = np.random.default_rng(0)
    array = rng.uniform(size=70_000)
    array[:3] = 1e-200, 1e9, 0
    for index in (0, 1, 2**15, -1, *rng.integers(3, len(array), 8)):
        for factor in (1 + 1e-8, -1, 0, np.inf, np.nan):
            other = array.copy()
            other[index] *= factor
            assert changes(array, other)
    assert changes(array, np.roll(array, 1))
    assert changes(array[: 2**16], np.roll(array[: 2**16], 2**15))
    assert changes(array, array.reshape(2, -1))
    assert changes(array, np.where(array == 0, 1e-300, array))
    assert changes(0.3, 0.3 + 1e-11) and changes(2**60, 2**60 + 1) and changes(np.inf, -np.inf)


def computed_classes():
    return {
        "pomdp": jd.models.random_pomdp(states=5, observations=3),
        "psr": jd.models.random_psr(2000),
        "wide_psr": jd.models.random_psr(rank=3, observations=4),
        "tiger": jd.models.tiger(),
        "cover": built("linear_mixture_cover"),
    }


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel is one of x86's")
def test_classes_are_the_same_under_another_blas_kernel(tmp_path):
    code = """
import json, pathlib, sys
from tests.storage.test_identity import computed_classes, stored
pathlib.Path(sys.argv[1]).write_text(json.dumps(stored(computed_classes())))
"""
    finish(start(code, tmp_path / "sketches", OPENBLAS_CORETYPE="Nehalem"))
    theirs, classes = json.loads((tmp_path / "sketches").read_text()), computed_classes()
    assert not Identity({"given": classes}).differences(theirs)
    classes["psr"].laws[0, :2] += 1e-6, -1e-6
    assert Identity({"given": classes}).differences(theirs)
