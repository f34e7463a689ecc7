// A Python extension that makes a whole call of `tiny`: it checks the input, allocates the outputs and launches.
// ALLOCATE names torch's function for a new tensor on the device.
#include <Python.h>

#include <ATen/EmptyTensor.h>
#include <ATen/cuda/EmptyTensor.h>

#include <algorithm>
#include <span>

#include "tiny_job.cuh"

// From torch/csrc/autograd/python_variable.h, which would make this file take nine times as long to compile.
extern PyObject* THPVariableClass;
PyObject* THPVariable_Wrap(const at::TensorBase&);

namespace {

// The driver's CUlaunchAttribute for a programmatic dependent launch: the kernel may start before the one ahead of
// it has ended, and waits for that itself.
constexpr struct {
  int number = 6;
  alignas(8) int value[16] = {1};
} EARLY_START;

// The driver's CUlaunchConfig.
struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* queue;
  const void* attributes;
  unsigned attribute_count;
};

// One loaded kernel, as shortcut.py packs it.
struct Kernel {
  int (*launch)(const LaunchConfig*, void* function, void** arguments, void** extra);
  void* function;
  int device;
  unsigned side, shared_bytes, starts_early;
};

PyObject* impl_name;

// Null unless this is a plain, dense tensor of FP32 matrices that is not empty.
const c10::TensorImpl* matrices_of(PyObject* object) {
  if (reinterpret_cast<PyObject*>(Py_TYPE(object)) != THPVariableClass) return nullptr;
  PyObject* address = PyObject_GetAttr(object, impl_name);
  if (!address) return PyErr_Clear(), nullptr;
  const auto* a = static_cast<const c10::TensorImpl*>(PyLong_AsVoidPtr(address));
  Py_DECREF(address);
  const bool plain = a->layout() == c10::kStrided && a->has_storage() && !a->is_nested() && !a->is_neg();
  return plain && a->dtype().Match<float>() && a->dim() == 3 && a->numel() ? a : nullptr;
}

const Kernel* kernel_for(const c10::TensorImpl& a, std::span<const Kernel> kernels) {
  const int64_t side = std::max(a.sizes()[1], a.sizes()[2]);
  if (a.device().type() != c10::DEVICE_TYPE || a.sizes()[0] > INT_MAX) return nullptr;
  for (const Kernel& kernel : kernels)
    if (kernel.device == a.device().index() && side > kernel.side - 32 && side <= kernel.side) return &kernel;
  return nullptr;
}

PyObject* pair_of(const at::TensorBase& h, const at::TensorBase& tau) {
  PyObject *first = THPVariable_Wrap(h), *second = first ? THPVariable_Wrap(tau) : nullptr;
  PyObject* pair = second ? PyTuple_Pack(2, first, second) : nullptr;
  Py_XDECREF(first);
  Py_XDECREF(second);
  return pair;
}

// Both lie in one allocation, because a second would make the host slower than the kernel.
std::pair<at::TensorBase, at::TensorBase> new_outputs(int64_t batch, int64_t m, int64_t n, c10::Device device) {
  const int64_t steps = std::min(m, n);
  auto h = at::detail::ALLOCATE({batch * (m * n + steps)}, c10::TensorOptions(device).dtype(c10::kFloat));
  auto tau = at::detail::make_tensor_base<c10::TensorImpl>(c10::Storage(h.storage()), h.key_set(), h.dtype());
  h.unsafeGetTensorImpl()->set_sizes_contiguous({batch, m, n});
  tau.unsafeGetTensorImpl()->set_sizes_contiguous({batch, steps});
  tau.unsafeGetTensorImpl()->set_storage_offset(batch * m * n);
  return {std::move(h), std::move(tau)};
}

PyObject* factor(const c10::TensorImpl& a, const Kernel& kernel) {
  const int64_t batch = a.sizes()[0], m = a.sizes()[1], n = a.sizes()[2];
  const auto [h, tau] = new_outputs(batch, m, n, a.device());
  const auto strides = a.strides();
  TinyJob job = {static_cast<const float*>(a.data()),
                 static_cast<float*>(h.mutable_data_ptr()),
                 static_cast<float*>(tau.mutable_data_ptr()),
                 nullptr, strides[0], strides[1], strides[2], int(m), int(n), 0};
  const LaunchConfig config = {{unsigned(batch), 1, 1}, {kernel.side, 1, 1}, kernel.shared_bytes,
                               nullptr, &EARLY_START, kernel.starts_early};
  void* arguments[] = {&job};
  PyThreadState* thread = PyEval_SaveThread();  // a launch waits if the queue is full
  const int status = kernel.launch(&config, kernel.function, arguments, nullptr);
  PyEval_RestoreThread(thread);
  return status ? Py_NewRef(Py_None) : pair_of(h, tau);
}

// (H, tau), or None to leave the call to Python, which also reports whatever went wrong.
PyObject* geqrf(PyObject* table, PyObject* object) {
  const std::span kernels(reinterpret_cast<const Kernel*>(PyBytes_AS_STRING(table)), Py_SIZE(table) / sizeof(Kernel));
  try {
    if (const c10::TensorImpl* a = matrices_of(object))
      if (const Kernel* kernel = kernel_for(*a, kernels)) return factor(*a, *kernel);
  } catch (const std::exception&) {
    PyErr_Clear();
  }
  Py_RETURN_NONE;
}

// The function `geqrf` for these kernels, which come as bytes.
PyObject* bind(PyObject*, PyObject* table) {
  static PyMethodDef method = {"geqrf", geqrf, METH_O};
  return PyBytes_Size(table) < 0 ? nullptr : PyCFunction_New(&method, table);
}

}  // namespace

PyMODINIT_FUNC PyInit_batched_qr_shortcut() {
  static PyMethodDef methods[] = {{"bind", bind, METH_O}, {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "batched_qr_shortcut", nullptr, -1, methods};
  impl_name = PyUnicode_InternFromString("_cdata");
  return impl_name ? PyModule_Create(&module) : nullptr;
}
