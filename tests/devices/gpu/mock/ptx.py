"""Translates a module of PTX into C, to go with threads.c.

The kernel becomes a function that returns at each barrier, and at its next call goes on from there.
"""

import re
from collections import defaultdict
from pathlib import Path

from tests.devices.gpu.mock.instructions import bits_of, expression

_FUNCTION = re.compile(
    r"\.(?P<kind>entry|func)\s+(?:\([^)]*\)\s*)?(?P<name>[\w$]+)\s*\((?P<parameters>[^)]*)\)"
    r"[^{;]*\{\n(?P<body>.*?)\n\}",
    re.DOTALL,
)
_ARRAY = r"\.{space} \.align (\d+) \.(\w+) ([\w$]+)(?:\[(\d*)\])?;"
_STATEMENT = re.compile(r"[\s{}]*(?:(?P<label>[\w$]+):|(?:@(?P<guard>\S+)\s)?(?P<text>[^;]+);)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s]+")
_SPECIAL = {"%tid.x": "tid", "%ctaid.x": "ctaid", "%dynamic_smem_size": "dynamic_bytes"}


def translate(ptx):
    ptx = re.sub(r"//.*", "", ptx)
    shared, shared_bytes = _lay_out(ptx, "shared")
    local, local_bytes = _lay_out(ptx, "local")
    if ".extern .shared" in ptx:  # its size comes with each launch
        assert len(shared) == 1
        shared_bytes = 0
    # Helpers first, as the kernel calls them.
    matches = sorted(_FUNCTION.finditer(ptx), key=lambda match: match["kind"] == "entry")
    functions = [_Function(match, shared | local) for match in matches]
    sizes = {
        "SHARED_BYTES": shared_bytes,
        "LOCAL_BYTES": local_bytes,
        "KEPT": len(functions[-1].kept),
    }
    return "\n".join(
        [
            *(f"#define {name} {size}" for name, size in sizes.items()),
            Path(__file__).with_name("threads.c").read_text(),
            *(function.text() for function in functions),
        ]
    )


def parameter_sizes(ptx):
    """The bytes of each of the kernel's parameters."""
    declared = re.search(r"\.entry \w+\(([^)]*)\)", ptx)[1]
    return [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", declared)]


def _lay_out(ptx, space):
    offsets, size = {}, 0
    for alignment, type_, name, length in re.findall(_ARRAY.format(space=space), ptx):
        offsets[name] = size = size + -size % int(alignment)
        size += int(length or 1) * bits_of(type_) // 8
    return offsets, size


def _identifier(name):
    return re.sub(r"\W", "_", name)


def _items(operand):
    return re.findall(r"[^{}(),\s]+", operand)


class _Function:
    def __init__(self, match, offsets):
        self._is_kernel, self._name, self._offsets = (
            match["kind"] == "entry",
            match["name"],
            offsets,
        )
        self._parameters = [each.split()[-1] for each in match["parameters"].split(",")]
        self._lines, self._barriers = [], 0
        # A stretch of code has no label or barrier inside it.
        self._stretch, self._stretches_using = 0, defaultdict(set)
        for statement in _STATEMENT.finditer(match["body"]):
            if statement["label"]:
                self._stretch += 1
                self._lines.append(f"{_identifier(statement['label'])}:;")
            elif not statement["text"].startswith("."):
                self._add(statement["guard"], *statement["text"].split(None, 1))
        lasting = [name for name, used in self._stretches_using.items() if len(used) > 1]
        self.kept = lasting if self._barriers else []

    def text(self):
        scratch = [name for name in self._stretches_using if name not in set(self.kept)]
        if self._is_kernel:
            head = "static int kernel(void)"
        else:
            head = f"static Register {self._name}(Register *parameters)"
        return "\n".join(
            [
                *(f"#define {name} kept[{index}]" for index, name in enumerate(self.kept)),
                head + " {",
                f"Register *kept = self->kept, {', '.join(scratch)};",
                *(
                    f"if (self->barrier == {n + 1}) goto after{n + 1};"
                    for n in range(self._barriers)
                ),
                *self._lines,
                "}",
            ]
        )

    def _add(self, guard, opcode, operands=""):
        code = self._instruction(opcode, _OPERAND.findall(operands))
        if guard:
            negation = "!" if guard.startswith("!") else ""
            code = f"if ({negation}{self._read(guard.lstrip('!'), 'pred')}) {{ {code} }}"
        self._lines.append(code)

    def _register(self, name):
        if name in _SPECIAL:
            return _SPECIAL[name]
        if name in self._parameters:
            return f"parameters[{self._parameters.index(name)}]"
        assert "." not in name, f"{name} is not mocked"
        self._stretches_using[variable := "r" + _identifier(name)].add(self._stretch)
        return variable

    def _read(self, operand, type_):
        if operand in self._offsets:
            return str(self._offsets[operand])
        if re.fullmatch(r"0[fd][0-9A-F]+", operand):
            return f"((Register){{0x{operand[2:]}ull}}).{type_}"
        if re.match(r"-?\d", operand):
            return (
                f"({operand} != 0)" if type_ == "pred" else f"(({type_}){operand.rstrip('U')}ull)"
            )
        return f"{self._register(operand)}.{type_}"

    def _write(self, operand, type_, value):
        """An integer is extended, since a load or a conversion may name a wider register."""
        member = type_ if type_.startswith("f") else "u64"
        return f"{self._register(operand)}.{member} = ({type_})({value});"

    def _instruction(self, opcode, operands):
        name, *modifiers = opcode.split(".")
        if name == "bra":
            return f"goto {_identifier(operands[0])};"
        if name == "ret":
            return f"return {'FINISHED' if self._is_kernel else self._register('func_retval0')};"
        if name in ("bar", "barrier"):
            assert self._is_kernel
            self._barriers += 1
            self._stretch += 1
            return f"return {self._barriers}; after{self._barriers}:;"
        if name == "call":
            (result,), (function,), arguments = map(_items, operands)
            values = ", ".join(map(self._register, arguments))
            return f"{self._register(result)} = {function}((Register[]){{{values}}});"
        if name in ("ld", "st"):
            return self._access(name, modifiers, operands)
        if name == "mov" or opcode.startswith("cvta.to.global"):
            return self._move(modifiers[-1], *map(_items, operands))
        target, *sources = operands

        def read(index, type_):
            return self._read(sources[index], type_) if index < len(sources) else None

        return self._write(target, *expression(opcode, read))

    def _move(self, type_, targets, sources):
        """Either side may be a list of the parts of a value, the lowest first."""
        if len(targets) == len(sources):
            return self._write(targets[0], type_, self._read(sources[0], type_))
        bits = bits_of(type_) // max(len(targets), len(sources))
        if len(targets) == 1:
            parts = (
                f"(u64){self._read(each, f'u{bits}')} << {bits * n}"
                for n, each in enumerate(sources)
            )
            return self._write(targets[0], type_, " | ".join(parts))
        whole = self._read(sources[0], type_)
        return " ".join(
            self._write(each, f"u{bits}", f"{whole} >> {bits * n}")
            for n, each in enumerate(targets)
        )

    def _access(self, name, modifiers, operands):
        space, type_ = modifiers[0], modifiers[-1]
        values, address = operands if name == "ld" else operands[::-1]
        base, _, offset = address.strip("[]").partition("+")
        if space == "param":  # these are kept as registers
            assert offset in ("", "0")
            return self._move(type_, *([[values], [base]] if name == "ld" else [[base], [values]]))
        values = _items(values)
        size, access = len(values) * bits_of(type_) // 8, "READ" if name == "ld" else "WRITE"
        found = f"in_{space}({self._read(base, 'u64')} + {offset or 0}, {size}, {access})"
        copies = (
            self._write(value, type_, f"at[{n}]")
            if name == "ld"
            else f"at[{n}] = {self._read(value, type_)};"
            for n, value in enumerate(values)
        )
        return f"{{ {type_} *at = {found}; {' '.join(copies)} }}"
