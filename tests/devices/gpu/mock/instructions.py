"""PTX's arithmetic as C expressions. An instruction that is not here raises KeyError.

The approximate instructions are exact here, so their error on a GPU is not seen.
"""

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
_PREFIX = {"neg": "-", "not": "~", "rcp": "1 / "}
_OPERATORS = {name: f"{{a}} {sign} {{b}}" for name, sign in _INFIX.items()}
_OPERATORS |= {name: sign + "{a}" for name, sign in _PREFIX.items()}
# Each function of C's maths library, and the operands that it takes.
_LIBM = {
    "abs": ("fabs", "a"),
    "copysign": ("copysign", "ba"),
    "ex2": ("exp2", "a"),
    "fma": ("fma", "abc"),
    "lg2": ("log2", "a"),
    "max": ("fmax", "ab"),
    "min": ("fmin", "ab"),
    "rsqrt": ("1 / sqrt", "a"),
    "sqrt": ("sqrt", "a"),
}
_INTEGER = _OPERATORS | {
    "abs": "{a} < 0 ? -{a} : {a}",
    "min": "{b} < {a} ? {b} : {a}",
    "max": "{b} < {a} ? {a} : {b}",
    "div": "{a} / divisor({b})",
    "rem": "{a} % divisor({b})",
    "mul.lo": "{a} * {b}",
    "mad.lo": "{a} * {b} + {c}",
    "mul.wide": "({wide}){a} * {b}",
    "mul.hi": "(unsigned __int128){a} * {b} >> {bits}",
    "shl": "{b} >= {bits} ? 0 : {a} << {b}",
    "shr": "{b} >= {bits} ? {a} >> ({bits} - 1) >> 1 : {a} >> {b}",
    "shf.l.wrap": "((u64){b} << 32 | {a}) << ({c} & 31) >> 32",
    "shf.r.wrap": "((u64){b} << 32 | {a}) >> ({c} & 31)",
    "bfe": "({type})({a} << ({bits} - {b} - {c})) >> ({bits} - {c})",
    "bfi": "{b} ^ (({b} ^ {a} << {c}) & ((1ull << {d}) - 1) << {c})",
    "prmt": "permuted({a}, {b}, {c})",
}
# Operands that count bits are 32 bits wide, whatever the instruction's type.
_COUNTS_FROM = {"shl": 1, "shr": 1, "bfe": 1, "bfi": 2}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_DIRECTED = {"rm": "FE_DOWNWARD", "rp": "FE_UPWARD", "rz": "FE_TOWARDZERO"}


def bits_of(type_):
    return int(type_[1:])


def expression(opcode, read):
    """The type of the result and its value. `read(index, type)` is a source operand, if any."""
    name, *modifiers, type_ = opcode.split(".")
    if name == "setp":
        return "pred", _comparison(*modifiers, read(0, type_), read(1, type_))
    if name == "selp":
        return type_, f"{read(2, 'pred')} ? {read(0, type_)} : {read(1, type_)}"
    if name == "cvt":
        *modifiers, target = modifiers
        return target, _conversion(modifiers, target, read(0, type_))
    counts = _COUNTS_FROM.get(name, 4)
    operands = {key: read(i, type_ if i < counts else "u32") for i, key in enumerate("abcd")}
    if type_.startswith("f"):
        return type_, _float_expression(name, modifiers, type_, operands)
    if type_ == "pred":
        return type_, f"({_INTEGER[name].format(**operands)}) & 1"
    wide = f"{type_[0]}{2 * bits_of(type_)}"
    template = _INTEGER[".".join([name, *modifiers])]
    value = template.format(**operands, type=type_, bits=bits_of(type_), wide=wide)
    return wide if "wide" in modifiers else type_, value


def _float_expression(name, modifiers, type_, operands):
    flushes = "ftz" in modifiers and type_ == "f32"
    if flushes:
        operands = {key: f"flushed({value})" for key, value in operands.items()}
    if directed := set(modifiers) - {"rn", "approx", "full", "ftz"}:
        assert (name, type_) == ("fma", "f32")
        value = "fma_rounded({a}, {b}, {c}, {mode})".format(
            **operands, mode=_DIRECTED[directed.pop()]
        )
    elif name in _LIBM:
        function, keys = _LIBM[name]
        suffix = "f" if type_ == "f32" else ""
        value = f"{function}{suffix}({', '.join(operands[key] for key in keys)})"
    else:
        value = _OPERATORS[name].format(**operands)
    return f"flushed({value})" if flushes else value


def _comparison(relation, a, b):
    """A final u makes a comparison true if either side is NaN. All others are then false."""
    unordered = f"({a} != {a} || {b} != {b})"
    if relation in ("nan", "num"):
        return unordered if relation == "nan" else f"!{unordered}"
    if relation.endswith("u"):
        return f"{unordered} || {a} {_RELATIONS[relation[:-1]]} {b}"
    return f"{a} < {b} || {a} > {b}" if relation == "ne" else f"{a} {_RELATIONS[relation]} {b}"


def _conversion(modifiers, target, value):
    for modifier in modifiers:
        if modifier == "sat":
            value = {"f32": f"fmin(fmax({value}, 0), 1)"}[target]
        elif modifier != "rn":
            value = f"{_TO_WHOLE[modifier]}({value})"
            if not target.startswith("f"):  # PTX saturates, where C's cast is undefined
                value = _saturated(value, target)
    return value


def _saturated(value, target):
    signed = target.startswith("s")
    top = 2 ** (bits_of(target) - signed)
    below_top = f"({target})fmax({value}, {-top if signed else 0}.0)"
    return f"isnan({value}) ? 0 : {value} >= {top}.0 ? {top - 1}ull : {below_top}"
