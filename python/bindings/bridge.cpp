#include "bridge.hpp"

#include <chrono>
#include <cstring>
#include <thread>

#include <frameobject.h>

#include "api/version.hpp"
#include "core/host.hpp"
#include "exec/node_error.hpp"

namespace nbla::python {
namespace {

using namespace ops;

Callbacks callbacks;

int checked(int status) {
  if (status < 0) throw PythonError();
  return status;
}

// Once the interpreter is shutting down, a daemon thread that asks for the GIL is ended by unwinding its
// stack. That would run our destructors without the GIL, or abort in one of them. So such a thread stops here
// instead, until the process ends. `call` must not throw.
template <class Call>
auto into_python(Call call) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  const auto result = call();
  guard.returned = true;
  return result;
}

PyObject* exception_type(Exception::Kind kind) {
  switch (kind) {
    case Exception::Kind::value: return PyExc_ValueError;
    case Exception::Kind::index: return PyExc_IndexError;
    case Exception::Kind::type: return PyExc_TypeError;
    case Exception::Kind::memory: return PyExc_MemoryError;
    default: return PyExc_RuntimeError;
  }
}

// What an object holds may hold the next object, and so on, so each waits in a list for its turn.
void release_object(PyObject* object) {
  thread_local std::vector<PyObject*>* waiting = nullptr;
  if (waiting) return waiting->push_back(object);
  if (!Py_IsInitialized()) return;
  std::vector<PyObject*> list;
  waiting = &list;
  into_python([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(object);
    while (!list.empty()) {
      PyObject* const next = list.back();
      list.pop_back();
      Py_DECREF(next);
    }
    PyGILState_Release(state);
    return 0;
  });
  waiting = nullptr;
}

std::function<void()> plain_hook(PyObject* hook) {
  if (hook == Py_None) return {};
  return [hook] {
    PyObject* result = into_python([&] { return PyObject_CallNoArgs(hook); });
    if (!result) throw PythonError();
    Py_DECREF(result);
  };
}

std::function<void(const CgFunctionPtr&)> node_hook(PyObject* hook) {
  if (hook == Py_None) return {};
  return [hook](const CgFunctionPtr& node) {
    checked(into_python([&] { return callbacks.call_hook(hook, node); }));
  };
}

class PythonFunctionOp final : public graph::OpaqueOp {
 public:
  PythonFunctionOp(PyObject* function, std::string name, int outputs)
      : function_(hold(function)), name_(std::move(name)), outputs_(outputs) {}

  PyObject* function() const { return static_cast<PyObject*>(function_.get()); }

  const OpInfo& info() const override { return description; }
  std::string label() const override { return name_; }
  int output_count() const override { return outputs_; }

  void setup(const Slots& inputs, const Slots& outputs) const override {
    run("setup_impl", inputs, outputs, {}, {});
  }
  void forward(const Slots& inputs, const Slots& outputs) const override {
    run("forward_impl", inputs, outputs, {}, {});
  }
  void backward(const Slots& inputs, const Slots& outputs, const Flags& wanted,
                const Flags& accumulate) const override {
    run("backward_impl", inputs, outputs, wanted, accumulate);
  }

  Reads grad_reads(const GradQuery& query) const override {
    Reads reads;
    for (int i = 0; i < query.inputs.size(); ++i) {
      for (int j = 0; j < query.inputs.size() && query.wants(i); ++j) {
        if (depends("grad_depends_input_data", i, j)) reads = reads | Reads::input(j);
      }
      for (int j = 0; j < outputs_ && query.wants(i); ++j) {
        if (depends("grad_depends_output_data", i, j)) reads = reads | Reads::output(j);
      }
    }
    return reads;
  }
  void grad(Grad&) const override {
    NBLA_FAIL("nn.grad needs a rule for {}. Add one with nnabla.backward_functions.register.", name_);
  }

  static constexpr InputInfo any_number[] = {{.name = "each input", .role = Role::any, .variadic = true}};
  static constexpr OpInfo description{.class_name = "Callback",
                                      .function_name = "PythonFunction",
                                      .inputs = any_number,
                                      .outputs = OpInfo::variadic,
                                      .keeps_dtype = true};

 private:
  bool depends(const char* method, int i, int j) const {
    PyObject* answer = into_python([&] { return PyObject_CallMethod(function(), method, "ii", i, j); });
    const int truth = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return checked(truth);
  }

  void run(const char* method, const Slots& inputs, const Slots& outputs, Flags wanted,
           Flags accumulate) const {
    Variables in, out;
    for (const VariablePtr& slot : inputs) {
      in.push_back(std::make_shared<CgVariable>(slot, in.size() < wanted.size() && wanted[in.size()]));
    }
    for (const VariablePtr& slot : outputs) out.push_back(std::make_shared<CgVariable>(slot));
    checked(
        into_python([&] { return callbacks.run_method(function(), method, in, out, wanted, accumulate); }));
  }

  std::shared_ptr<void> function_;
  std::string name_;
  int outputs_;
};

}  // namespace

void translate_exception() {
  try {
    throw;
  } catch (const PythonError&) {
    // It is set already.
  } catch (const exec::NodeError& error) {
    std::string message = error.what();
    if (callbacks.add_origin(error.node, message) < 0) PyErr_Clear();  // the first error matters more
    PyErr_SetString(exception_type(error.kind()), message.c_str());
  } catch (const Exception& error) {
    PyErr_SetString(exception_type(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void install_host() {
  constexpr auto lock = [](void* token) {
    into_python([&] {
      PyEval_RestoreThread(static_cast<PyThreadState*>(token));
      return 0;
    });
  };
  // Users' extensions may call the core without the GIL, or from threads of their own.
  constexpr auto unlock = []() -> void* { return PyGILState_Check() ? PyEval_SaveThread() : nullptr; };
  constexpr auto check_interrupt = [] {
    if (PyGILState_Check()) checked(PyErr_CheckSignals());
  };
  constexpr auto warn = [](const char* message) {
    if (!PyGILState_Check()) return print_warning(message);
    checked(PyErr_WarnEx(PyExc_RuntimeWarning, message, 1));
  };
  constexpr auto log = [](const char* message) {
    if (!PyGILState_Check()) return print_warning(message);
    PyObject* const module = PyImport_ImportModule("logging");
    PyObject* const logger = module ? PyObject_CallMethod(module, "getLogger", "s", "nnabla") : nullptr;
    PyObject* const result = logger ? PyObject_CallMethod(logger, "warning", "s", message) : nullptr;
    for (PyObject* const object : {result, logger, module}) Py_XDECREF(object);
    checked(result ? 0 : -1);
  };
  set_host({unlock, lock, check_interrupt, warn, log});
}

PyObject* python_api_capsule(api::PythonApi& api) {
  api.version = NBLA_VERSION;
  api.raise = [](std::exception_ptr error) {
    try {
      std::rethrow_exception(error);
    } catch (const PythonError&) {
      translate_exception();
    } catch (const Exception&) {
      translate_exception();
    }
  };
  return PyCapsule_New(&api, api::python_api_name, nullptr);
}

std::shared_ptr<void> hold(PyObject* object) {
  Py_INCREF(object);
  return {object, release_object};
}

void remove_len_attribute(PyObject* type) {
  auto* const owner = reinterpret_cast<PyTypeObject*>(type);
  checked(PyDict_DelItemString(owner->tp_dict, "__len__"));
  PyType_Modified(owner);
}

void inherit_len(PyObject* subclass, PyObject* base) {
  lenfunc& length = reinterpret_cast<PyTypeObject*>(subclass)->tp_as_sequence->sq_length;
  if (!length) length = reinterpret_cast<PyTypeObject*>(base)->tp_as_sequence->sq_length;
}

// PyUnicode_Tailmatch alone took a quarter of the instructions that record a node's source line.
static bool starts_with(PyObject* text, PyObject* prefix) {
  const Py_ssize_t length = PyUnicode_GET_LENGTH(prefix), character_bytes = PyUnicode_KIND(prefix);
  if (PyUnicode_GET_LENGTH(text) < length) return false;
  if (PyUnicode_KIND(text) != character_bytes) return PyUnicode_Tailmatch(text, prefix, 0, length, -1) > 0;
  return std::memcmp(PyUnicode_DATA(text), PyUnicode_DATA(prefix), length * character_bytes) == 0;
}

PyObject* frame_outside(PyObject* start, PyObject* folder) {
  PyFrameObject* frame = start == Py_None ? nullptr : reinterpret_cast<PyFrameObject*>(start);
  Py_XINCREF(frame);
  while (frame) {
    PyCodeObject* const code = PyFrame_GetCode(frame);
    const bool is_inside = starts_with(code->co_filename, folder);
    Py_DECREF(code);
    if (!is_inside) return reinterpret_cast<PyObject*>(frame);
    PyFrameObject* const caller = PyFrame_GetBack(frame);
    Py_DECREF(frame);
    frame = caller;
  }
  Py_RETURN_NONE;
}

PyObject* code_of(PyObject* frame) {
  return reinterpret_cast<PyObject*>(PyFrame_GetCode(reinterpret_cast<PyFrameObject*>(frame)));
}

int instruction_of(PyObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(reinterpret_cast<PyFrameObject*>(frame));
#else  // Python 3.10 counts instructions, of two bytes each.
  return 2 * reinterpret_cast<PyFrameObject*>(frame)->f_lasti;
#endif
}

Tensor borrowed_tensor(const Shape& shape, DType dtype, void* memory, PyObject* owner) {
  shape.validate();
  return {Layout::dense(shape), dtype,
          Storage(memory, shape.count() * size_of(dtype), [held = hold(owner)] {})};
}

void set_callbacks(const Callbacks& functions) { callbacks = functions; }

exec::Hooks function_hooks(PyObject* before, PyObject* after) {
  return {node_hook(before), node_hook(after)};
}

void watch_gradients(exec::Hooks& hooks, std::vector<NdArrayPtr> arrays, PyObject* on_final) {
  hooks.watch = {std::move(arrays), [on_final](int index) {
                   PyObject* result =
                       into_python([&] { return PyObject_CallFunction(on_final, "i", index); });
                   if (!result) throw PythonError();
                   Py_DECREF(result);
                 }};
}

Solver::Hooks solver_hooks(PyObject* before, PyObject* after) {
  return {plain_hook(before), plain_hook(after)};
}

graph::CustomRule custom_rule(PyObject* rules) {
  return {
      .exists = [rules](const CgFunctionPtr& node) { return checked(callbacks.has_rule(rules, node)) != 0; },
      .apply =
          [rules](const CgFunctionPtr& node, Variables output_gradients) {
            Variables gradients;
            checked(
                into_python([&] { return callbacks.apply_rule(rules, node, output_gradients, gradients); }));
            return gradients;
          }};
}

OpPtr python_function_op(PyObject* function, std::string name, int outputs) {
  constexpr int most_outputs = 1 << 20;
  NBLA_REQUIRE(outputs >= 1 && outputs <= most_outputs,
               "{}: the number of outputs must be from 1 to {}, got {}", name, most_outputs, outputs);
  return std::make_shared<PythonFunctionOp>(function, std::move(name), outputs);
}

PyObject* python_function_of(const Op& op) {
  return &op.info() == &PythonFunctionOp::description ? static_cast<const PythonFunctionOp&>(op).function()
                                                      : Py_None;
}

}  // namespace nbla::python
