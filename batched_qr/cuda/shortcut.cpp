// A Python extension that makes a whole call from a plan: it checks the input, allocates and launches.
// DEVICE_TYPE is kCUDA, or kCPU for the tests.
#include <Python.h>

#include <ATen/core/TensorBase.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <span>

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

constexpr int MOST_STEPS = 2, MOST_WORDS = 28;

// One launch. To each word of the kernel's argument the call adds a base, by its number in call.py.
struct Step {
  int (*launch)(const LaunchConfig*, void* function, void** arguments, void** extra);
  void* function;
  unsigned blocks, threads, shared_bytes, starts_early, words;
  unsigned char bases[MOST_WORDS];
  unsigned long long job[MOST_WORDS];
};

// The call for one shape on one device. shortcut.py fills it in.
struct Plan {
  long long batch, m, n, pitch, scratch_bytes;
  int device, is_only_device, step_count;
  Step steps[MOST_STEPS];
};

PyObject* impl_name;

// Null unless this is a plain, dense tensor of FP32 matrices, in memory that torch allocated.
const c10::TensorImpl* matrices_of(PyObject* object) {
  if (reinterpret_cast<PyObject*>(Py_TYPE(object)) != THPVariableClass) return nullptr;
  PyObject* address = PyObject_GetAttr(object, impl_name);
  if (!address) return PyErr_Clear(), nullptr;
  const auto* a = static_cast<const c10::TensorImpl*>(PyLong_AsVoidPtr(address));
  Py_DECREF(address);
  const bool plain = a->layout() == c10::kStrided && a->has_storage() && !a->is_nested() && !a->is_neg();
  return plain && a->storage().allocator() && a->dtype().Match<float>() && a->dim() == 3 ? a : nullptr;
}

const Plan* plan_for(const c10::TensorImpl& a, std::span<const Plan> plans) {
  if (a.device().type() != c10::DEVICE_TYPE) return nullptr;
  for (const Plan& plan : plans)
    if (a.sizes().equals({plan.batch, plan.m, plan.n}) && plan.device == a.device().index()) return &plan;
  return nullptr;
}

// Returns whether the driver took it. The allocator knows the order of the queue, so the scratch memory may be
// given back as soon as the kernels are queued.
bool enqueue(const Plan& plan, const c10::TensorImpl& a, const float* h, const float* tau) {
  const c10::DataPtr scratch = plan.scratch_bytes ? a.storage().allocator()->allocate(plan.scratch_bytes) : c10::DataPtr();
  const auto strides = a.strides();
  const int64_t bases[] = {0, intptr_t(a.data()), intptr_t(h), intptr_t(tau), intptr_t(scratch.get()),
                           strides[0], strides[1], strides[2]};
  PyThreadState* thread = PyEval_SaveThread();  // the driver waits if the queue is full
  const bool taken = std::all_of(plan.steps, plan.steps + plan.step_count, [&](const Step& step) {
    unsigned long long job[MOST_WORDS];
    for (unsigned i = 0; i < step.words; ++i) job[i] = step.job[i] + bases[step.bases[i]];
    const LaunchConfig config = {{step.blocks, 1, 1}, {step.threads, 1, 1}, step.shared_bytes,
                                 nullptr, &EARLY_START, step.starts_early};
    void* arguments[] = {job};
    return step.launch(&config, step.function, arguments, nullptr) == 0;
  });
  PyEval_RestoreThread(thread);
  return taken;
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

at::TensorBase tensor_in(c10::Storage storage, int64_t offset, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(c10::kFloat, c10::kStrided, storage.device()));
  const auto type = caffe2::TypeMeta::Make<float>();
  auto tensor = at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), keys, type);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

// H and tau lie in one allocation, because a second would make the host slower than the smallest kernel.
PyObject* factor(const c10::TensorImpl& a, const Plan& plan) {
  const int64_t batch = plan.batch, each = plan.m * plan.pitch, steps = std::min(plan.m, plan.n);
  const c10::OptionalDeviceGuard guard(plan.is_only_device ? std::nullopt : std::optional(a.device()));
  c10::Storage storage({}, sizeof(float) * batch * (each + steps), a.storage().allocator(), true);
  float* out = static_cast<float*>(storage.mutable_data());
  if (!enqueue(plan, a, out, out + batch * each)) Py_RETURN_NONE;
  at::TensorBase h = tensor_in(storage, 0, {batch, plan.m, plan.n}, {each, plan.pitch, 1});
  return pair_of(std::move(h), tensor_in(std::move(storage), batch * each, {batch, steps}, {steps, 1}));
}

// (H, tau), or None to leave the call to Python, which also reports whatever went wrong.
PyObject* geqrf(PyObject* table, PyObject* object) {
  const std::span plans(reinterpret_cast<const Plan*>(PyBytes_AS_STRING(table)), Py_SIZE(table) / sizeof(Plan));
  try {
    if (const c10::TensorImpl* a = matrices_of(object))
      if (const Plan* plan = plan_for(*a, plans)) return factor(*a, *plan);
  } catch (const std::exception&) {
    PyErr_Clear();
  }
  Py_RETURN_NONE;
}

// The function `geqrf` for these plans, which come as bytes.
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
