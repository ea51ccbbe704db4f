"""The public Python names, read from the source text so that every Python gives the same."""

from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
MODULES = (
    "gpucollect",
    "gpucollect.kubernetes",
    "gpucollect.upstream",
    "gpucollect.testing",
    "gpucollect_ascend",
    "gpucollect_slurm",
    "gpucollect_exporters",
    "gpucollect_nvidia",
    "gpucollect_drm",
    "gpucollect_compat",
    "gpucollect_demo",
)
_STARS: dict[object, str] = {
    griffe.ParameterKind.var_positional: "*",
    griffe.ParameterKind.var_keyword: "**",
}
_CALLED_BY_SYNTAX = ("__enter__", "__exit__")


def exported() -> Iterator[tuple[griffe.Module, dict[str, griffe.Object]]]:
    folders = [ROOT / "src", *sorted((ROOT / "plugins").iterdir())]
    loader = griffe.GriffeLoader(search_paths=folders, allow_inspection=False)
    for package in dict.fromkeys(name.partition(".")[0] for name in MODULES):
        loader.load(package)
    for name in MODULES:
        module = loader.modules_collection[name]
        members = {str(export): module[str(export)] for export in module.exports}
        yield module, {n: m.final_target if m.is_alias else m for n, m in members.items()}


def text_of(item: griffe.Object) -> str:
    return item.docstring.value if item.docstring else ""


def signature(name: str, item: griffe.Object) -> str:
    """How a function is called, or a class built. Records list their fields instead."""
    if isinstance(item, griffe.Class):
        constructor = item.members.get("__init__")
        return name + _arguments(constructor) if isinstance(constructor, griffe.Function) else name
    if isinstance(item, griffe.Function):
        return f"{name}{_arguments(item)} -> {item.returns}"
    return name


def _arguments(function: griffe.Function) -> str:
    kinds = griffe.ParameterKind
    parameters = [p for p in function.parameters if p.name not in ("self", "cls")]
    parts: list[str] = []
    for parameter, following in zip(parameters, [*parameters[1:], None], strict=False):
        stars = _STARS.get(parameter.kind, "")
        if parameter.kind is kinds.keyword_only and not any(p.startswith("*") for p in parts):
            parts.append("*")
        default = "" if stars or parameter.default is None else f" = {_value(parameter, function)}"
        parts.append(f"{stars}{parameter.name}: {parameter.annotation}{default}")
        if parameter.kind is kinds.positional_only and not (
            following and following.kind is kinds.positional_only
        ):
            parts.append("/")
    return f"({', '.join(parts)})"


def _value(parameter: griffe.Parameter, function: griffe.Function) -> object:
    """A default that names a constant is shown as that constant's value."""
    if isinstance(parameter.default, griffe.ExprName):
        return function.modules_collection[parameter.default.canonical_path].value
    return parameter.default


def members_of(item: griffe.Object) -> tuple[list[griffe.Attribute], list[griffe.Function]]:
    """A class's public fields and methods, inherited ones included."""
    found = [
        member.final_target if isinstance(member, griffe.Alias) else member
        for name, member in (item.all_members if item.is_class else {}).items()
        if not name.startswith("_") or name in _CALLED_BY_SYNTAX
    ]
    lineage: list[object] = [item, *item.mro()] if isinstance(item, griffe.Class) else []
    found.sort(key=lambda member: (-lineage.index(member.parent), member.lineno or 0))
    fields = [member for member in found if isinstance(member, griffe.Attribute)]
    return fields, [member for member in found if isinstance(member, griffe.Function)]


def type_of(field: griffe.Attribute) -> tuple[str, str]:
    """Its type without any `Annotated`, and the description that was in there."""
    annotation = field.annotation
    if isinstance(annotation, griffe.ExprSubscript) and str(annotation.left) == "Annotated":
        assert isinstance(annotation.slice, griffe.ExprTuple)
        kind, meta = annotation.slice.elements
        return str(kind), str(meta).partition("description=")[2][1:-2]
    return str(annotation), ""


def default_of(field: griffe.Attribute) -> str | None:
    return str(field.value) if field.value and "class-attribute" in field.labels else None
