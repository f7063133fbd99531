# What users' own extension modules call, through the headers nbla/pybind11.hpp and nbla/nanobind.hpp.


cdef cpp_bool extension_to_variable(given, shared_ptr[cpp.CgVariable]& variable) noexcept:
    if not isinstance(given, Variable):
        return False
    (&variable)[0] = (<Variable>given).variable
    return True


cdef cpp_bool extension_to_array(given, shared_ptr[cpp.NdArray]& array) noexcept:
    if not isinstance(given, NdArray):
        return False
    (&array)[0] = (<NdArray>given).array
    return True


cdef object extension_from_variable(const shared_ptr[cpp.CgVariable]& variable):
    return wrap_variable(variable)


cdef object extension_from_array(const shared_ptr[cpp.NdArray]& array):
    return wrap_array(array)


cdef object extension_op_function(const cpp.OpInfo& info, const cpp.Arguments& defaults):
    return provided.custom_function(OpType(info.class_name), from_arguments(info.arguments, defaults))


cdef extern from "Python.h":
    bint PyGILState_Check()


cdef cpp_bool extension_get_settings(cpp.Settings& settings) noexcept:
    if not PyGILState_Check():
        return False
    (&settings)[0] = current_settings()
    return True


cdef cpp_bool extension_set_settings(const cpp.Settings& settings) noexcept:
    if not PyGILState_Check():
        return False
    cdef cpp.ContextPtr context = settings.context
    if context.get() != current_settings().context.get():
        CONTEXT.set(from_context(context))
    AUTO_FORWARD.set(settings.auto_forward)
    return True


cpp.host_settings().get = extension_get_settings
cpp.host_settings().set = extension_set_settings

cdef cpp.PythonApi python_api
python_api.to_variable = extension_to_variable
python_api.to_array = extension_to_array
python_api.from_variable = extension_from_variable
python_api.from_array = extension_from_array
python_api.op_function = extension_op_function
_cpp_api = cpp.python_api_capsule(python_api)
