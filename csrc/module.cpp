// adamix_ext._C: the facts of the build, the choice of kernel libraries, and collating.
// It keeps to Python's limited API, so one wheel serves every Python from 3.14 on.
#include <Python.h>

#include <stdexcept>

#include "host/library.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace {

// From the oldest to the newest. Each level matches the flags in CMakeLists.txt.
PyObject* instruction_sets(PyObject*, PyObject*) {
#ifdef __x86_64__
#define HAS __builtin_cpu_supports
  unsigned a, b, c, d;
  const bool f16c = __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;  // Clang 14's HAS lacks it
  if (HAS("avx2") && HAS("fma") && f16c && HAS("bmi2")) {
    const bool avx512 = HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
    return Py_BuildValue(avx512 ? "[sss]" : "[ss]", "baseline", "avx2", "avx512");
  }
#endif
  return Py_BuildValue("[s]", "baseline");
}

// Returns None, or null with the exception of `body` as Python's error.
template <class Body>
PyObject* none_after(Body body) {
  try {
    body();
    return Py_NewRef(Py_None);
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <void Load(const std::string&)>
PyObject* load_kernels(PyObject*, PyObject* path) {
  PyObject* bytes = nullptr;
  if (!PyUnicode_FSConverter(path, &bytes)) return nullptr;
  PyObject* result = none_after([&] { Load(PyBytes_AsString(bytes)); });
  Py_DECREF(bytes);
  return result;
}

PyObject* split_colours(PyObject*, PyObject* arguments) {
  Py_buffer pixels, planes;
  if (!PyArg_ParseTuple(arguments, "y*w*", &pixels, &planes)) return nullptr;
  PyObject* result = none_after([&] {
    if (pixels.len != planes.len || pixels.len % 3) {
      throw std::invalid_argument("adamix: pixels and planes must have one size, a multiple of 3");
    }
    adamix::split_colours(static_cast<const uint8_t*>(pixels.buf), pixels.len / 3,
                          static_cast<uint8_t*>(planes.buf));
  });
  PyBuffer_Release(&pixels);
  PyBuffer_Release(&planes);
  return result;
}

int add_build_metadata(PyObject* module) {
  return PyModule_AddStringConstant(module, "cuda_version", ADAMIX_CUDA_VERSION) |
         PyModule_AddStringConstant(module, "cuda_architectures", ADAMIX_CUDA_ARCHITECTURES) |
         PyModule_AddStringConstant(module, "no_cuda_reason", ADAMIX_NO_CUDA_REASON) |
         PyModule_AddStringConstant(module, "torch_version", ADAMIX_TORCH_VERSION);
}

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS},
    {"load_cpu_kernels", load_kernels<adamix::load_cpu_kernels>, METH_O},
    {"load_cuda_kernels", load_kernels<adamix::load_cuda_kernels>, METH_O},
    {"split_colours", split_colours, METH_VARARGS},
    {},
};
PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(add_build_metadata)}, {}};
PyModuleDef definition{PyModuleDef_HEAD_INIT, "_C", nullptr, 0, methods, slots};

}  // namespace

PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
