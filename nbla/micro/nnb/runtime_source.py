"""C source that calls the kernels of Sony's runtime, with the files and the names of nnabla's CSRC."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from string import Template
from typing import Any

from nbla.micro.arrays import literal
from nbla.micro.nnb.functions import FLOAT, FUNCTIONS, INTS
from nbla.micro.nnb.network import NnbFunction, NnbNetwork, NnbVariable
from nbla.micro.source import wrapped_list
from nbla.micro.translation import identifier

_NOTICE = "/* Written by nbla convert. Change the model rather than this file. */\n"

_HEADER = Template("""\
#ifndef $guard
#define $guard

#ifdef __cplusplus
extern "C" {
#endif

$declarations

#ifdef __cplusplus
}
#endif

#endif
""")

_INTERFACE = Template("""\
/* params is ${name}_parameters, or NULL for zeroed arrays that you fill. Gives NULL if it fails. */
void *${prefix}_allocate_context(void **params);
int ${prefix}_free_context(void *context);
$ports
/* Gives 0, or a kernel's error. It may overwrite the inputs. */
int ${prefix}_inference(void *context);""")

_INFERENCE = Template("""\
#include "${name}_inference.h"

#include <math.h>
#include <stdlib.h>

#include <nnablart/functions.h>

enum { BUFFERS = $buffers, PARAMS = $params, VARIABLES = $variables, FUNCTIONS = $functions };

typedef struct {
    float *arrays[BUFFERS + PARAMS];
    int owned_arrays;
    int ready_functions;
    rt_variable_t variables[VARIABLES];
    rt_variable_t *operands[$operands];
    rt_function_t functions[FUNCTIONS];
$local_contexts
} context_t;

static const size_t array_sizes[] = {
$array_sizes
};

/* Shapes and the functions' lists. */
static int numbers[] = {
$numbers
};

static const struct {
    int array;
    rt_list_t shape;
} variables[] = {
$variable_rows
};

/* For each function, its inputs and then its output. */
static const int operands[] = {
$operand_numbers
};

static const struct {
    int inputs;
    rt_function_error_t (*allocate)(rt_function_t *);
    rt_function_error_t (*release)(rt_function_t *);
} kernels[] = {
$kernel_rows
};

static void set_arguments(context_t *c) {
$arguments
}

void *${prefix}_allocate_context(void **params) {
    context_t *c = calloc(1, sizeof(context_t));
    int used = 0;
    if (!c) return NULL;
    c->owned_arrays = params ? BUFFERS : BUFFERS + PARAMS;
    for (int i = 0; i < BUFFERS + PARAMS; ++i) {
        c->arrays[i] = i < c->owned_arrays ? calloc(array_sizes[i], sizeof(float)) : params[i - BUFFERS];
        if (!c->arrays[i]) {
            ${prefix}_free_context(c);
            return NULL;
        }
    }
    for (int i = 0; i < VARIABLES; ++i) {
        c->variables[i].type = NN_DATA_TYPE_FLOAT;
        c->variables[i].shape = variables[i].shape;
        c->variables[i].data = c->arrays[variables[i].array];
    }
    set_arguments(c);
    for (int i = 0; i < FUNCTIONS; ++i) {
        rt_function_t *f = &c->functions[i];
        f->num_of_inputs = kernels[i].inputs;
        f->num_of_outputs = 1;
        f->inputs = &c->operands[used];
        f->outputs = f->inputs + f->num_of_inputs;
        for (int k = 0; k <= f->num_of_inputs; ++k, ++used) c->operands[used] = &c->variables[operands[used]];
        if (kernels[i].allocate(f) != RT_FUNCTION_ERROR_NOERROR) {
            ${prefix}_free_context(c);
            return NULL;
        }
        ++c->ready_functions;
    }
    return c;
}

int ${prefix}_free_context(void *context) {
    context_t *c = context;
    for (int i = 0; i < c->ready_functions; ++i) kernels[i].release(&c->functions[i]);
    for (int i = 0; i < c->owned_arrays; ++i) free(c->arrays[i]);
    free(c);
    return 0;
}
$accessors
int ${prefix}_inference(void *context) {
    context_t *c = context;
    for (int i = 0; i < FUNCTIONS; ++i) {
        const rt_function_error_t error = c->functions[i].exec_func(&c->functions[i]);
        if (error != RT_FUNCTION_ERROR_NOERROR) return error;
    }
    return 0;
}
""")

_ACCESSOR = Template("""
float *${prefix}_${role}_buffer(void *context, int index) {
    static const int arrays[] = {
$arrays
    };
    return index >= 0 && index < $count ? ((context_t *)context)->arrays[arrays[index]] : NULL;
}
""")

_EXAMPLE = Template("""\
#include <stdio.h>

#include "${name}_inference.h"
#include "${name}_parameters.h"

enum { INPUTS = ${upper}_NUM_OF_INPUT_BUFFERS, OUTPUTS = ${upper}_NUM_OF_OUTPUT_BUFFERS };

static const size_t sizes[] = {
$sizes
};

static int fail(const char *what, const char *name) {
    fprintf(stderr, "cannot %s %s\\n", what, name);
    return 1;
}

int main(int argc, char **argv) {
    void *context;
    if (argc != INPUTS + 2) {
        fprintf(stderr, "expected %d files of raw floats, and the outputs' prefix\\n", INPUTS);
        return 2;
    }
    context = ${prefix}_allocate_context(${name}_parameters);
    if (!context) return fail("allocate", "the context");
    for (int i = 0; i < INPUTS; ++i) {
        FILE *file = fopen(argv[i + 1], "rb");
        float *values = ${prefix}_input_buffer(context, i);
        if (!file || fread(values, sizeof(float), sizes[i], file) != sizes[i] || fgetc(file) != EOF)
            return fail("read exactly one input from", argv[i + 1]);
        fclose(file);
    }
    if (${prefix}_inference(context)) return fail("run", "the model");
    for (int i = 0; i < OUTPUTS; ++i) {
        char name[FILENAME_MAX];
        const int length = snprintf(name, sizeof name, "%s_%d.bin", argv[INPUTS + 1], i);
        FILE *file = length < FILENAME_MAX ? fopen(name, "wb") : NULL;
        const float *values = ${prefix}_output_buffer(context, i);
        const size_t size = sizes[INPUTS + i];
        if (!file || fwrite(values, sizeof(float), size, file) != size || fclose(file))
            return fail("write", name);
    }
    return ${prefix}_free_context(context);
}
""")

_MAKEFILE = Template("""\
# RUNTIME is a built nnabla-c-runtime.
RUNTIME ?= .
CPPFLAGS += -I$$(RUNTIME)/include
LDFLAGS += -L$$(RUNTIME)/build/src/runtime -L$$(RUNTIME)/build/src/functions
RUNTIME_LIBS ?= -lnnablart_runtime -lnnablart_functions

.PHONY: all
all: ${name}_example

${name}_example: ${name}_example.c ${name}_inference.c ${name}_parameters.c
\t$$(CC) $$(CPPFLAGS) $$(CFLAGS) -o $$@ $$^ $$(LDFLAGS) $$(RUNTIME_LIBS) -lm
""")


def _rows(items: Iterable[object], indent: str = "    ") -> str:
    """C has no empty array."""
    return wrapped_list(list(map(str, items)) or ["0"], indent)


class _RuntimeSource:
    def __init__(self, network: NnbNetwork, name: str) -> None:
        self.network = network
        self.names = {"name": name, "prefix": f"nnablart_{name.lower()}", "upper": f"NNABLART_{name.upper()}"}
        self.params = dict(network.constants())
        self.ports = {"input": network.inputs, "output": network.outputs, "param": list(self.params)}
        self.arrays = {x: x.buffer for x in network.variables()}
        self.arrays |= {x: k for k, x in enumerate(self.params, len(network.buffer_bytes))}
        self.numbers: list[int] = []

    def _list(self, numbers: Sequence[int]) -> str:
        self.numbers += numbers
        return f"{{{len(numbers)}, numbers + {len(self.numbers) - len(numbers)}}}"

    def _value(self, code: str | tuple[str, ...], value: Any) -> str:
        if isinstance(code, tuple):
            return str(code.index(value))
        if code == INTS:
            return f"(rt_list_t){self._list(value)}"
        return literal(value) if code == FLOAT else str(int(value))

    def _arguments(self, number: int, function: NnbFunction) -> list[str]:
        codes = FUNCTIONS[function.kind].arguments
        lines = [f"c->functions[{number}].local_context = &c->f{number};"] if codes else []
        for name, value in function.arguments.items():
            lines.append(f"c->f{number}.{name} = {self._value(codes[name], value)};")
        return lines

    def _header(self, part: str, declarations: str) -> str:
        return _HEADER.substitute(guard=f"{self.names['upper']}_{part}_H", declarations=declarations)

    def _declared(self, role: str, variables: Sequence[NnbVariable]) -> str:
        prefix, upper = self.names["prefix"], self.names["upper"]
        sizes = "".join(
            f"#define {upper}_{role.upper()}{k}_SIZE ({x.size})\n" for k, x in enumerate(variables)
        )
        return (
            f"\n#define {upper}_NUM_OF_{role.upper()}_BUFFERS ({len(variables)})\n"
            f"{sizes}float *{prefix}_{role}_buffer(void *context, int index);\n"
        )

    def _inference(self) -> str:
        network, variables = self.network, {x: k for k, x in enumerate(self.arrays)}
        kernels = [FUNCTIONS[f.kind] for f in network.functions]
        operands = [variables[x] for f in network.functions for x in (*f.inputs, *f.outputs)]
        variable_rows = _rows(f"{{{array}, {self._list(x.shape)}}}" for x, array in self.arrays.items())
        arguments = [line for k, f in enumerate(network.functions) for line in self._arguments(k, f)]
        return _INFERENCE.substitute(
            self.names,
            buffers=len(network.buffer_bytes),
            params=len(self.params),
            variables=len(variables),
            functions=len(kernels),
            operands=len(operands),
            local_contexts="\n".join(
                f"    {kernel.c_name}_local_context_t f{k};"
                for k, kernel in enumerate(kernels)
                if kernel.arguments
            ),
            array_sizes=_rows(
                [*(size // 4 for size in network.buffer_bytes), *(x.size for x in self.params)]
            ),
            numbers=_rows(self.numbers),
            variable_rows=variable_rows,
            operand_numbers=_rows(operands),
            kernel_rows=_rows(
                f"{{{len(f.inputs)}, allocate_{k.c_name}_local_context, free_{k.c_name}_local_context}}"
                for f, k in zip(network.functions, kernels, strict=True)
            ),
            arguments="\n".join(f"    {line}" for line in arguments or ["(void)c;"]),
            accessors="".join(
                _ACCESSOR.substitute(
                    self.names,
                    role=role,
                    count=len(ports),
                    arrays=_rows(map(self.arrays.get, ports), " " * 8),
                )
                for role, ports in self.ports.items()
            ),
        )

    def _parameters(self) -> str:
        name = self.names["name"]
        arrays = "".join(
            f"static float parameter{k}[] = {{\n{_rows(map(literal, values.flat))}\n}};\n\n"
            for k, values in enumerate(self.params.values())
        )
        pointers = _rows(f"parameter{k}" for k in range(len(self.params)))
        start = f'#include "{name}_parameters.h"\n\n#include <math.h>\n\n'
        return f"{start}{arrays}void *{name}_parameters[] = {{\n{pointers}\n}};\n"

    def files(self) -> dict[str, str]:
        name = self.names["name"]
        ports = "".join(self._declared(role, variables) for role, variables in self.ports.items())
        sizes = _rows(x.size for x in (*self.network.inputs, *self.network.outputs))
        sources = {
            "inference.h": self._header("INFERENCE", _INTERFACE.substitute(self.names, ports=ports)),
            "inference.c": self._inference(),
            "parameters.h": self._header(
                "PARAMETERS", f"extern void *{name}_parameters[{len(self.params) or 1}];"
            ),
            "parameters.c": self._parameters(),
            "example.c": _EXAMPLE.substitute(self.names, sizes=sizes),
        }
        files = {f"{name}_{part}": _NOTICE + text for part, text in sources.items()}
        return files | {"GNUmakefile": _MAKEFILE.substitute(self.names)}


def runtime_source(network: NnbNetwork, name: str) -> dict[str, str]:
    """The text of each file, by its name. The network is in float32, and ``name`` may be any text."""
    safe = identifier(name)
    return _RuntimeSource(network, safe if safe[:1].isalpha() else f"model_{safe}".rstrip("_")).files()
