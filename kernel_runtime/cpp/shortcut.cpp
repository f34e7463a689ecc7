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

constexpr int MOST_STEPS = 3, MOST_WORDS = 28;

// One launch. To each word of the kernel's argument the call adds a base, by its number in calls.py.
struct Step {
  int (*launch)(const LaunchConfig*, void* function, void** arguments, void** extra);
  void* function;
  unsigned blocks, threads, shared_bytes, starts_early, words;
  unsigned char bases[MOST_WORDS];
  unsigned long long job[MOST_WORDS];
};

// An output. One that is not wanted has no axes.
struct Layout {
  int64_t sizes[3], strides[3];
  long long axes, floats;
};

// The call for one shape on one device. shortcut.py fills it in.
struct Plan {
  int64_t sizes[3];
  long long scratch_bytes;
  int device, is_only_device, takes_views, step_count;
  Layout outputs[2];
  Step steps[MOST_STEPS];
};

PyObject* impl_name;

// Null unless this is a plain, dense FP32 tensor with three axes, in memory that torch allocated.
const c10::TensorImpl* plain_tensor(PyObject* object) {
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
    if (a.sizes().equals(plan.sizes) && plan.device == a.device().index())
      return plan.takes_views || (a.is_contiguous() && intptr_t(a.data()) % 16 == 0) ? &plan : nullptr;
  return nullptr;
}

// Returns whether the driver took it. The allocator knows the order of the queue, so the scratch memory may be
// given back as soon as the kernels are queued.
bool enqueue(const Plan& plan, const c10::TensorImpl& a, const float* first, const float* second) {
  const c10::DataPtr scratch = plan.scratch_bytes ? a.storage().allocator()->allocate(plan.scratch_bytes) : c10::DataPtr();
  const auto strides = a.strides();
  const int64_t bases[] = {0, intptr_t(a.data()), intptr_t(first), intptr_t(second), intptr_t(scratch.get()),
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

PyObject* pair_of(at::TensorBase&& one, at::TensorBase&& other) {
  PyObject *first = wrap(std::move(one)), *second = first ? wrap(std::move(other)) : nullptr;
  PyObject* pair = second ? PyTuple_Pack(2, first, second) : nullptr;
  Py_XDECREF(first);
  Py_XDECREF(second);
  return pair;
}

at::TensorBase tensor_in(c10::Storage storage, int64_t offset, const Layout& layout) {
  const c10::IntArrayRef sizes(layout.sizes, layout.axes), strides(layout.strides, layout.axes);
  const c10::DispatchKeySet keys(c10::computeDispatchKey(c10::kFloat, c10::kStrided, storage.device()));
  const auto type = caffe2::TypeMeta::Make<float>();
  auto tensor = at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), keys, type);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

// Both outputs lie in one allocation, because a second would make the host slower than a small kernel.
PyObject* follow(const Plan& plan, const c10::TensorImpl& a) {
  const auto& [first, second] = plan.outputs;
  const c10::OptionalDeviceGuard guard(plan.is_only_device ? std::nullopt : std::optional(a.device()));
  c10::Storage storage({}, sizeof(float) * (first.floats + second.floats), a.storage().allocator(), true);
  float* out = static_cast<float*>(storage.mutable_data());
  if (!enqueue(plan, a, out, out + first.floats)) Py_RETURN_NONE;
  at::TensorBase tensor = tensor_in(storage, 0, first);
  if (!second.axes) return wrap(std::move(tensor));
  return pair_of(std::move(tensor), tensor_in(std::move(storage), first.floats, second));
}

// The outputs, or None to leave the call to Python, which also reports whatever went wrong.
PyObject* run(PyObject* table, PyObject* object) {
  const std::span plans(reinterpret_cast<const Plan*>(PyBytes_AS_STRING(table)), Py_SIZE(table) / sizeof(Plan));
  try {
    if (const c10::TensorImpl* a = plain_tensor(object))
      if (const Plan* plan = plan_for(*a, plans)) return follow(*plan, *a);
  } catch (const std::exception&) {
    PyErr_Clear();
  }
  Py_RETURN_NONE;
}

// The function `run` for these plans, which come as bytes.
PyObject* bind(PyObject*, PyObject* table) {
  static PyMethodDef method = {"run", run, METH_O};
  return PyBytes_Size(table) < 0 ? nullptr : PyCFunction_New(&method, table);
}

}  // namespace

PyMODINIT_FUNC PyInit_kernel_shortcut() {
  static PyMethodDef methods[] = {{"bind", bind, METH_O}, {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "kernel_shortcut", nullptr, -1, methods};
  impl_name = PyUnicode_InternFromString("_cdata");
  return impl_name ? PyModule_Create(&module) : nullptr;
}
