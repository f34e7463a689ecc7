// A Python extension that makes a whole call of `tiny`: it checks the input, allocates the outputs and launches.
// DEVICE_TYPE is kCUDA, or kCPU for the tests.
#include <Python.h>

#include <ATen/core/TensorBase.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <span>

#include "tiny_job.cuh"

// From torch/csrc/autograd/python_variable.h, which would make this file take nine times as long to compile.
extern PyObject* THPVariableClass;
PyObject* THPVariable_Wrap(const at::TensorBase&);
[[gnu::weak]] PyObject* THPVariable_Wrap(at::TensorBase&&);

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
  unsigned side, shared_bytes, starts_early, is_only_device;
};

PyObject* impl_name;

// Null unless this is a plain, dense tensor of FP32 matrices that is not empty, in memory that torch allocated.
const c10::TensorImpl* matrices_of(PyObject* object) {
  if (reinterpret_cast<PyObject*>(Py_TYPE(object)) != THPVariableClass) return nullptr;
  PyObject* address = PyObject_GetAttr(object, impl_name);
  if (!address) return PyErr_Clear(), nullptr;
  const auto* a = static_cast<const c10::TensorImpl*>(PyLong_AsVoidPtr(address));
  Py_DECREF(address);
  const bool plain = a->layout() == c10::kStrided && a->has_storage() && !a->is_nested() && !a->is_neg();
  return plain && a->storage().allocator() && a->dtype().Match<float>() && a->dim() == 3 && a->numel() ? a : nullptr;
}

const Kernel* kernel_for(const c10::TensorImpl& a, std::span<const Kernel> kernels) {
  const int64_t side = std::max(a.sizes()[1], a.sizes()[2]);
  if (a.device().type() != c10::DEVICE_TYPE || a.sizes()[0] > INT_MAX) return nullptr;
  for (const Kernel& kernel : kernels)
    if (kernel.device == a.device().index() && side > kernel.side - 32 && side <= kernel.side) return &kernel;
  return nullptr;
}

// Moving spares a round of reference counting, where torch is new enough to allow it.
PyObject* wrap(at::TensorBase&& tensor) {
  PyObject* (*by_moving)(at::TensorBase&&) = THPVariable_Wrap;
  return by_moving ? by_moving(std::move(tensor)) : THPVariable_Wrap(tensor);
}

PyObject* pair_of(at::TensorBase&& h, at::TensorBase&& tau) {
  PyObject *first = wrap(std::move(h)), *second = first ? wrap(std::move(tau)) : nullptr;
  PyObject* pair = second ? PyTuple_Pack(2, first, second) : nullptr;
  Py_XDECREF(first);
  Py_XDECREF(second);
  return pair;
}

at::TensorBase tensor_in(c10::Storage storage, int64_t offset, c10::IntArrayRef sizes) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(c10::kFloat, c10::kStrided, storage.device()));
  const auto type = caffe2::TypeMeta::Make<float>();
  auto tensor = at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), keys, type);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  tensor.unsafeGetTensorImpl()->set_storage_offset(offset);
  return tensor;
}

// H and tau lie in one allocation, because a second would make the host slower than the kernel.
PyObject* factor(const c10::TensorImpl& a, const Kernel& kernel) {
  const int64_t batch = a.sizes()[0], m = a.sizes()[1], n = a.sizes()[2], steps = std::min(m, n);
  const c10::OptionalDeviceGuard guard(kernel.is_only_device ? std::nullopt : std::optional(a.device()));
  c10::Storage storage({}, sizeof(float) * batch * (m * n + steps), a.storage().allocator(), true);
  float* out = static_cast<float*>(storage.mutable_data());
  const auto strides = a.strides();
  TinyJob job = {static_cast<const float*>(a.data()), out, out + batch * m * n, nullptr,
                 strides[0], strides[1], strides[2], int(m), int(n), 0};
  const LaunchConfig config = {{unsigned(batch), 1, 1}, {kernel.side, 1, 1}, kernel.shared_bytes,
                               nullptr, &EARLY_START, kernel.starts_early};
  void* arguments[] = {&job};
  PyThreadState* thread = PyEval_SaveThread();  // a launch waits if the queue is full
  const int status = kernel.launch(&config, kernel.function, arguments, nullptr);
  PyEval_RestoreThread(thread);
  if (status) Py_RETURN_NONE;
  at::TensorBase h = tensor_in(storage, 0, {batch, m, n});
  return pair_of(std::move(h), tensor_in(std::move(storage), batch * m * n, {batch, steps}));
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
