// A Python extension that checks the input, allocates and launches. DEVICE_TYPE is kCUDA, or kCPU for the tests.
#include <Python.h>

#include <ATen/core/TensorBase.h>
#include <c10/core/DeviceGuard.h>

#include <span>

// From torch/csrc/autograd/python_variable.h, which is slow to compile.
extern PyObject* THPVariableClass;
PyObject* THPVariable_Wrap(const at::TensorBase&);

namespace {

// The driver's CUlaunchConfig.
struct LaunchConfig {
  unsigned blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes;
  void *queue, *attributes;
  unsigned attribute_count;
};

// A chain for one shape on one device. caller.py fills it in.
struct Plan {
  long long batch, n, scratch_bytes;
  int device, count;
  int (*senders[3])(const LaunchConfig*, void* function, void** arguments, void** extra);
  void* functions[3];
  LaunchConfig configs[3];
  struct Job {
    const void *a, *l, *scratch, *rest[13];
  } job;
};

PyObject* impl_name;

// Null unless the kernels can read it as it is, and torch allocated it.
const c10::TensorImpl* plain_tensor(PyObject* object) {
  if (reinterpret_cast<PyObject*>(Py_TYPE(object)) != THPVariableClass) return nullptr;
  PyObject* address = PyObject_GetAttr(object, impl_name);
  if (!address) return PyErr_Clear(), nullptr;
  const auto* a = static_cast<const c10::TensorImpl*>(PyLong_AsVoidPtr(address));
  Py_DECREF(address);
  if (a->layout() != c10::kStrided || a->is_nested() || !a->has_storage() || !a->storage().allocator()) return nullptr;
  if (a->device().type() != c10::DEVICE_TYPE || !a->dtype().Match<float>() || a->is_neg()) return nullptr;
  return a->is_contiguous() && intptr_t(a->data()) % 16 == 0 ? a : nullptr;
}

// The allocator knows the order of the queue, so the scratch memory goes back as soon as the kernels are queued.
PyObject* run(const Plan& plan, const c10::TensorImpl& a) {
  const c10::DeviceGuard guard(a.device());
  c10::Allocator* allocator = a.storage().allocator();
  c10::Storage storage({}, sizeof(float) * a.numel(), allocator, true);
  const c10::DataPtr scratch = plan.scratch_bytes ? allocator->allocate(plan.scratch_bytes) : c10::DataPtr();
  Plan::Job job = plan.job;
  job.a = a.data(), job.l = storage.mutable_data(), job.scratch = scratch.get();
  void* arguments[] = {&job};
  int fault = 0;
  Py_BEGIN_ALLOW_THREADS  // the driver waits if the queue is full
  for (int i = 0; i < plan.count && !fault; ++i) fault = plan.senders[i](plan.configs + i, plan.functions[i], arguments, nullptr);
  Py_END_ALLOW_THREADS
  if (fault) Py_RETURN_NONE;
  const c10::DispatchKeySet keys(c10::computeDispatchKey(c10::kFloat, c10::kStrided, a.device()));
  const auto out = at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), keys, a.dtype());
  out.unsafeGetTensorImpl()->set_sizes_contiguous(a.sizes());
  return THPVariable_Wrap(out);
}

// L, or None to leave the call to Python, which also reports whatever went wrong.
PyObject* factor(PyObject* table, PyObject* object) {
  const std::span plans(reinterpret_cast<const Plan*>(PyBytes_AS_STRING(table)), Py_SIZE(table) / sizeof(Plan));
  try {
    if (const c10::TensorImpl* a = plain_tensor(object))
      for (const Plan& plan : plans)
        if (a->sizes().equals({plan.batch, plan.n, plan.n}) && plan.device == a->device().index()) return run(plan, *a);
  } catch (const std::exception&) {
    PyErr_Clear();
  }
  Py_RETURN_NONE;
}

// The function `factor` for these plans, which come as bytes.
PyObject* bind(PyObject*, PyObject* table) {
  static PyMethodDef method = {"factor", factor, METH_O};
  return PyBytes_Size(table) < 0 ? nullptr : PyCFunction_New(&method, table);
}

}  // namespace

PyMODINIT_FUNC PyInit_cholesky_caller() {
  static PyMethodDef methods[] = {{"bind", bind, METH_O}, {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "cholesky_caller", nullptr, -1, methods};
  impl_name = PyUnicode_InternFromString("_cdata");
  return impl_name ? PyModule_Create(&module) : nullptr;
}
