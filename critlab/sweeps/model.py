"""Which of a sweep's keys go to a user's function. Only planning imports that, never reading."""

from collections.abc import Mapping
from typing import Any

from critlab.config import OPTIONS, keywords, make_config, model_name
from critlab.config.option import did_you_mean
from critlab.config.schema import BUILT_IN_ONLY
from critlab.errors import InputError
from critlab.sweeps.axes import Listed

_NEVER_KEYWORDS = ("seed", "model", "builder", "set")


def one_axis_of_models(listed: Listed) -> tuple[Listed, dict[str, Any]]:
    """`model=a.py:f,a.py:g` sweeps the function, and `model=a.py:f,b.py:f` the file.

    With it comes the half that stays the same, as an option.
    """
    files, functions = zip(*map(model_name.split, listed.values), strict=True)
    if len(set(functions)) == 1:
        return Listed("model", [*files], False), {"builder": functions[0]} if functions[0] else {}
    if len(set(files)) == 1:
        return Listed("builder", [each or "build" for each in functions], False), {
            "model": files[0]
        }
    raise InputError("Swept models must share their file, or else their function's name.")


def keys_for_the_function(swept: list[Listed], options: Mapping[str, Any]) -> set[str]:
    """Those that it names. `**keywords` also takes any that is no option of the run."""
    values = {each.option: each.values for each in swept}
    files, functions = (values.get(key) or [options.get(key)] for key in ("model", "builder"))
    if not any(files):
        return set()
    from critlab.runs.model.code import Builder

    builders = [
        Builder(make_config({"model": file}, {"builder": function} if function else {}))
        for file in files
        for function in functions
    ]
    named = {key for builder in builders for key in builder.keywords}
    own = [name for name in OPTIONS if name not in BUILT_IN_ONLY]
    keys = {
        each.key
        for each in swept
        if each.option not in _NEVER_KEYWORDS and (each.key in named or each.option not in own)
    }
    fixed = keywords.parse(options.get("set"))
    for builder in builders:
        for key in sorted({*keys, *fixed} - {*builder.keywords}):
            if not builder.takes_any_keyword:
                hint = did_you_mean(key, [*builder.keywords, *(own if key in keys else ())])
                takes = f" It takes {', '.join(builder.keywords) or 'none'}."
                raise InputError(f"{builder.name} has no keyword {key!r}.{hint or takes}")
    return keys
