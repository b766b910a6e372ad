"""A user can name the type of whatever a public function returns."""

import inspect
import typing

import jaxdec as jd

MODULES = [jd, *filter(inspect.ismodule, (getattr(jd, name) for name in jd.__all__))]
PUBLIC = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}


def classes_in(annotation):
    """The package's classes within an annotation such as `tuple[Solution[Array], int] | None`."""
    kind = typing.get_origin(annotation) or annotation
    if inspect.isclass(kind) and kind.__module__.startswith("jaxdec."):
        yield kind
    for argument in typing.get_args(annotation):
        yield from classes_in(argument)


def returned_classes(function):
    annotation = inspect.signature(function).return_annotation
    if isinstance(annotation, str):
        # Matplotlib is imported late, so its name is not in the module.
        annotation = eval(annotation, vars(inspect.getmodule(function)) | {"Axes": object})
    return classes_in(annotation)


def test_every_type_that_a_public_function_returns_is_public():
    exported = set(filter(inspect.isclass, PUBLIC.values()))
    returned = {
        (f"{kind.__module__}.{kind.__name__}", kind in exported): name
        for name, function in PUBLIC.items()
        if callable(function) and not inspect.isclass(function)
        for kind in returned_classes(function)
    }
    assert ("jaxdec.results.runs.Runs", True) in returned
    assert not {kind: name for (kind, is_public), name in returned.items() if not is_public}
