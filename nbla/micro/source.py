"""The text of NAME.c and NAME.h."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from nbla.micro.arrays import CBuffer, c_type, literal
from nbla.micro.layer import CLayer
from nbla.micro.memory import ALIGNMENT, LayerStage, WorkspacePlan
from nbla.micro.support import support_for
from nbla.micro.translation import Translation, identifier, workspace_pointer

_LINE_WIDTH = 110
_BYTES_PER_STATEMENT = 20  # fitted to GCC 12 with -O2 for a Cortex-M4, on networks like MLPerf Tiny's
_NOTICE = "/* Written by nbla compile. Change the model rather than this file. */"


def wrapped_list(items: Iterable[str], indent: str) -> str:
    lines = [indent]
    for item in items:
        if len(lines[-1]) + len(item) >= _LINE_WIDTH:
            lines.append(indent)
        lines[-1] += f"{item}, "
    return "\n".join(line.rstrip() for line in lines)


def _wrapped(line: str) -> str:
    """A long line is broken after a comma, or else at a space."""
    indent, lines = " " * (len(line) - len(line.lstrip()) + 4), []
    while len(line) > _LINE_WIDTH:
        end = line.rfind(", ", len(indent), _LINE_WIDTH) + 1 or line.rfind(" ", len(indent) + 1, _LINE_WIDTH)
        if end < 0:
            break
        lines.append(line[:end])
        line = indent + line[end + 1 :]
    return "\n".join([*lines, line])


def _needs_stdint(code: str) -> bool:
    return bool(re.search(r"\bu?int\d+_t\b", code))


class SourceWriter:
    def __init__(self, name: str, translation: Translation, plan: WorkspacePlan) -> None:
        self.name, self.translation, self.plan = name, translation, plan
        self.workspace_bytes = translation.state_bytes + plan.bytes
        self.ports = translation.inputs | translation.outputs
        self.layers = [layer for layer in translation.layers.layers if layer.written]
        self.constants = list(
            dict.fromkeys(x for layer in self.layers for x in layer.parameters if x.constant is not None)
        )
        self._functions: dict[tuple[str, str], str] = {}  # the name for each signature and body
        self._function_of = {layer.number: self._function_name(layer) for layer in self.layers}
        self._text = self._definitions()
        self._support = support_for(self._text)

    @property
    def code_bytes(self) -> int:
        statements = sum(part.count(";") for part in (self._text, *self._support))
        return round(statements * _BYTES_PER_STATEMENT, -2)

    @property
    def constant_bytes(self) -> int:
        return sum(buffer.bytes for buffer in self.constants) + sum(len(s.turns) for s in self.plan.stages)

    def _function_name(self, layer: CLayer) -> str:
        """Layers with the same code share a function."""
        name = f"layer_{len(self._functions) + 1}_{identifier(layer.title)}"
        return self._functions.setdefault((layer.signature(), layer.body()), name)

    def _prototype(self, has_workspace: bool) -> str:
        parameters = [
            f"{'const ' * (name in self.translation.inputs)}{c_type(x.buffer.dtype)} *{name}"
            for name, x in self.ports.items()
        ]
        if has_workspace:
            return _wrapped(f"int {self.name}_run_in({', '.join(['void *workspace', *parameters])})")
        return _wrapped(f"int {self.name}_run({', '.join(parameters) or 'void'})")

    def header(self) -> str:
        prefix = self.name.upper()
        sizes = []
        for name, x in self.ports.items():
            macro = f"#define {prefix}_{name.upper()}"
            sizes.append(f"{macro}_SIZE {x.size} /* elements, in the row-major shape {x.shape} */")
            if quantization := x.buffer.quantization:
                sizes.append(f"{macro}_SCALE {literal(quantization.scale)} /* x = SCALE * (q - ZERO) */")
                sizes.append(f"{macro}_ZERO ({quantization.zero})")
        sizes.append(f"#define {prefix}_WORKSPACE_BYTES {self.workspace_bytes}")
        functions = [
            "/* Runs the model in a static workspace. No output may overlap another array. The result is 0,\n"
            "   or 1 if an index was out of range. */\n" + self._prototype(False) + ";",
            f"/* The same in {prefix}_WORKSPACE_BYTES bytes of the caller's, aligned to {ALIGNMENT}. */\n"
            + self._prototype(True)
            + ";",
        ]
        if self.translation.state_bytes:
            functions.append(
                "/* The state lasts from one run to the next, in the workspace. These set it to zero,\n"
                "   which a caller's workspace needs before its first run. */\n"
                f"void {self.name}_reset(void);\nvoid {self.name}_reset_in(void *workspace);"
            )
        parts = [
            f"{_NOTICE}\n#ifndef {prefix}_NBLA_H\n#define {prefix}_NBLA_H",
            *["#include <stdint.h>"] * _needs_stdint(functions[0]),
            "\n".join(sizes),
            '#ifdef __cplusplus\nextern "C" {\n#endif',
            *functions,
            "#ifdef __cplusplus\n}\n#endif",
            "#endif\n",
        ]
        return "\n\n".join(parts)

    def _definitions(self) -> str:
        failing = {self._function_of[layer.number] for layer in self.layers if layer.can_fail}
        functions = []
        for (signature, body), name in self._functions.items():
            lines = [
                f"static {'int' if name in failing else 'void'} {name}({signature}) {{",
                *body.split("\n"),
                "}",
            ]
            functions.append("\n".join(map(_wrapped, lines)))
        text = "\n\n".join([*functions, *self._entry_points()])
        if self.translation.layers.calibration:
            return re.sub(r"\b(exp|log|tanh)f\(", r"portable_\1(", text)
        return text

    def code(self, header_name: str) -> str:
        text = "\n".join([*self._support, *map(self._constant, self.constants), self._text])
        headers = ["math.h", *["stdint.h"] * _needs_stdint(text), "string.h"]
        parts = [
            f'{_NOTICE}\n#include "{header_name}"',
            "\n".join(f"#include <{header}>" for header in headers),
            f"typedef char {self.name}_needs_an_int_of_32_bits[sizeof(int) >= 4 ? 1 : -1];",
            text + "\n",
        ]
        return "\n\n".join(parts)

    @staticmethod
    def _constant(buffer: CBuffer) -> str:
        assert buffer.constant is not None
        numbers = wrapped_list((literal(number, buffer.dtype) for number in buffer.constant.tolist()), "  ")
        return f"static const {c_type(buffer.dtype)} {buffer.address}[{buffer.count}] = {{\n{numbers}\n}};\n"

    def _call(self, number: int, *more: str) -> str:
        layer, offsets = self.translation.layers.layers[number], self.plan.offsets
        pointers = [
            x.address or workspace_pointer(c_type(x.dtype), self.translation.state_bytes + offsets[x.number])
            for x in layer.parameters
        ]
        call = f"{self._function_of[number]}({', '.join([*pointers, *more])})"
        return f"if ({call}) return 1;" if layer.can_fail else f"{call};"

    def _stage(self, stage: LayerStage) -> Iterator[str]:
        if not stage.turns:
            yield _wrapped(f"  {self._call(stage.layers[0])}")
            return
        yield "  { /* These layers take turns to compute a row, so only a few rows lie between them. */"
        yield "    static const unsigned char turns[] = {"
        yield wrapped_list(map(str, stage.turns), " " * 6)
        yield "    };"
        yield f"    int rows[{len(stage.layers)}] = {{0}};"
        yield f"    for (int i = 0; i < {len(stage.turns)}; ++i) {{"
        yield "      const int row = rows[turns[i]]++;"
        yield "      switch (turns[i]) {"
        for position, number in enumerate(stage.layers):
            yield f"        case {position}:"
            yield _wrapped(f"          {self._call(number, 'row')}")
            yield "          break;"
        yield "      }\n    }\n  }"

    def _entry_points(self) -> Iterator[str]:
        name, state_bytes = self.name, self.translation.state_bytes
        calls = [line for stage in self.plan.stages for line in self._stage(stage)]
        mentioned = set(re.findall(r"\w+", "\n".join(calls)))
        unused = [f"  (void){pointer};" for pointer in ("memory", *self.ports) if pointer not in mentioned]
        start = f"{self._prototype(True)} {{\n  char *const memory = (char *)workspace;"
        yield "\n".join([start, *unused, *calls, "  return 0;\n}"])
        yield f"static long long own_workspace[{max(self.workspace_bytes // ALIGNMENT, 1)}];"
        call = _wrapped(f"  return {name}_run_in({', '.join(['own_workspace', *self.ports])});")
        yield f"{self._prototype(False)} {{\n{call}\n}}"
        if state_bytes:
            yield f"void {name}_reset_in(void *workspace) {{ memset(workspace, 0, {state_bytes}); }}"
            yield f"void {name}_reset(void) {{ {name}_reset_in(own_workspace); }}"
