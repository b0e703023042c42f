// The only file that knows Python. It reads tensors through DLPack's C interface, so the module
// includes no torch header and one binary serves every torch version.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <sstream>
#include <thread>
#include <vector>

#ifdef CGL_HAS_GPU
#include <cuda_runtime_api.h>
#define CGL_IF_GPU(function) &cgl::gpu::function
#else
#define CGL_IF_GPU(function) nullptr
#define CGL_CUDA_ARCHITECTURES ""
#endif
#ifdef CGL_HAS_EMULATED
#define CGL_IF_EMULATED(function) &cgl::emulated::function
#else
#define CGL_IF_EMULATED(function) nullptr
#endif
#ifdef CGL_HAS_AVX2
#define CGL_ON_CPU(function) &cgl::baseline::function, &cgl::avx2::function, &cgl::avx512::function
#else
#define CGL_ON_CPU(function) &cgl::baseline::function, nullptr, nullptr
#endif

#define CGL_EXPORT(name)              \
  static const bool name##_exported = \
      export_kernel(#name, CGL_ON_CPU(name), CGL_IF_EMULATED(name), CGL_IF_GPU(name));
#define CGL_EXPORT_CPU(name) \
  static const bool name##_exported = export_kernel(#name, CGL_ON_CPU(name), nullptr, nullptr);

#include "common/cores.h"
#include "common/dlpack.h"
#include "common/fields.h"
#include "common/kernel.h"
#include "common/spare_memory.h"

namespace py = pybind11;

namespace {

// These are looked up once, at import, and never freed.
struct Torch {
  py::module_ module = py::module_::import("torch");
  py::object tensor = module.attr("Tensor"), get_num_threads = module.attr("get_num_threads");
  const cgl::dlpack::Exchange* exchange = nullptr;

  Torch() {
    const py::object table = py::getattr(tensor, "__dlpack_c_exchange_api__", py::none());
    if (!table.is_none()) exchange = table.cast<py::capsule>();
    while (exchange && exchange->major_version != cgl::dlpack::kMajorVersion) {
      exchange = exchange->earlier_version;
    }
    if (!exchange) throw py::import_error("cgl_ext needs torch 2.11 or newer");
  }
}* torch;

cgl::Tensor view(py::handle tensor) {
  using namespace cgl::dlpack;
  const auto text = [&](const char* name) { return std::string(py::str(tensor.attr(name))); };
  Description found;
  if (torch->exchange->describe(tensor.ptr(), &found) != 0) {
    PyErr_Clear();
    found.device_type = 0;
  }
  const bool on_gpu = found.device_type == kCudaDevice;
  CGL_CHECK(on_gpu || found.device_type == kCpuDevice || found.device_type == kPinnedDevice,
            "expected a dense CPU or CUDA tensor with storage, got a " + text("layout") +
                " one on " + text("device"));
  const std::optional<cgl::DType> dtype = found.dtype();
  if (!dtype) throw py::type_error("no kernel takes tensors of " + text("dtype"));
  CGL_CHECK(found.dims <= cgl::Tensor::kMaxDims, "no kernel takes more than 3 dimensions");
  cgl::Tensor out;
  out.dtype = *dtype;
  out.device = on_gpu ? found.device_index : cgl::kCpu;
  out.dims = found.dims;
  for (int d = 0; d < out.dims; ++d) {
    out.shape[d] = found.shape[d], out.strides[d] = found.strides[d];
  }
  if (out.numel() == 0) return out;
  CGL_CHECK(found.data, "a tensor that has no storage reached a kernel");
  out.address = found.data + found.byte_offset;
  return out;
}

}  // namespace

template <>
struct pybind11::detail::type_caster<cgl::Tensor> {
  PYBIND11_TYPE_CASTER(cgl::Tensor, const_name("torch.Tensor | None"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    auto* type = reinterpret_cast<PyTypeObject*>(torch->tensor.ptr());
    if (!PyObject_TypeCheck(source.ptr(), type)) return false;
    value = view(source);
    return true;
  }
};

template <cgl::HasFields Struct>
struct pybind11::detail::type_caster<Struct> {
  PYBIND11_TYPE_CASTER(Struct, const_name("object"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    static PyObject* const* const names = interned_names();
    PyObject* const* name = names;
    std::apply([&](auto&... field) { (read(source, *name++, field), ...); }, value.fields());
    return true;
  }

 private:
  static PyObject* const* interned_names() {
    auto* names = new std::vector<PyObject*>;
    std::istringstream list(Struct::kFieldNames);
    for (std::string name; std::getline(list >> std::ws, name, ',');) {
      names->push_back(PyUnicode_InternFromString(name.c_str()));
    }
    return names->data();
  }

  // A tensor is only borrowed, so it is kept alive for the call in case a property has just made
  // it.
  template <class Field>
  static void read(handle source, handle name, Field& field) {
    const object attribute = getattr(source, name);
    if (Py_REFCNT(attribute.ptr()) == 1) loader_life_support::add_patient(attribute);
    make_caster<Field> caster;
    if (!caster.load(attribute, true)) {
      throw type_error("the field " + std::string(str(name)) + " cannot be a " +
                       Py_TYPE(attribute.ptr())->tp_name);
    }
    field = cast_op<Field>(std::move(caster));
  }
};

namespace {

enum Backend { kBaseline, kAvx2, kAvx512, kEmulated, kGpu };
constexpr const char* kBackendNames[] = {"baseline", "x86-64-v3", "x86-64-v4", "emulated-cuda"};

// Lists the backends that can take CPU tensors on this machine, with the best one last.
std::vector<Backend> cpu_backends() {
  std::vector<Backend> found;
#ifdef CGL_HAS_EMULATED
  found.push_back(kEmulated);
#endif
  found.push_back(kBaseline);
#ifdef CGL_HAS_AVX2
#define CGL_HAS(feature) __builtin_cpu_supports(feature)
  __builtin_cpu_init();
  if (CGL_HAS("avx2") && CGL_HAS("fma") && CGL_HAS("bmi2")) found.push_back(kAvx2);
  if (CGL_HAS("avx512bw") && CGL_HAS("avx512cd") && CGL_HAS("avx512dq") && CGL_HAS("avx512vl")) {
    found.push_back(kAvx512);
  }
#endif
  return found;
}

const Backend best_backend = cpu_backends().back();
std::atomic<Backend> cpu_backend = best_backend;

void set_cpu_backend(const std::string& name) {
  std::string choices;
  for (Backend backend : cpu_backends()) {
    if (name == kBackendNames[backend]) return cpu_backend.store(backend);
    choices += std::string(choices.empty() ? "" : ", ") + kBackendNames[backend];
  }
  throw py::value_error("CGL_CPU_ISA is '" + name + "', but this machine has " + choices);
}

template <class Argument>
void note_device(std::optional<int>& device, const Argument& argument) {
  if constexpr (std::is_same_v<Argument, cgl::Tensor>) {
    if (!argument) return;
    CGL_CHECK(device.value_or(argument.device) == argument.device,
              "the tensors of one call must be on one device");
    device = argument.device;
  } else if constexpr (cgl::HasFields<Argument>) {
    std::apply([&](const auto&... field) { (note_device(device, field), ...); }, argument.fields());
  } else if constexpr (requires { argument.begin(); }) {
    for (const auto& item : argument) note_device(device, item);
  }
}

// The state of one kernel call: where it runs, and whether a signal handler has raised.
class Call {
 public:
  cgl::Context context;

  // A workspace is sized for all threads, since lost cores may be back before the kernel runs.
  Call(int device, bool sizes_workspace) {
    context.device = device;
    context.interrupted = [this] { return poll(); };
    if (device == cgl::kCpu) {
      const int wanted = torch->get_num_threads().cast<int>();
      context.threads = sizes_workspace ? wanted : cgl::cores::usable(wanted);
      return;
    }
#ifdef CGL_HAS_GPU
    const py::object stream = torch->module.attr("cuda").attr("current_stream")(device);
    context.stream = reinterpret_cast<void*>(stream.attr("cuda_stream").cast<uintptr_t>());
    cudaError_t status = cudaGetDevice(&previous_device_);
    if (status == cudaSuccess && previous_device_ != device) status = cudaSetDevice(device);
    if (status != cudaSuccess) {
      throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status) +
                               "; build cgl_ext with an nvcc that this driver supports");
    }
#else
    throw py::value_error(
        "got a CUDA tensor, but cgl_ext was built without CUDA: put nvcc on PATH and reinstall "
        "with CGL_CUDA=1 pip install --no-cache-dir --force-reinstall --no-deps .");
#endif
  }

  ~Call() noexcept(false) {
#ifdef CGL_HAS_GPU
    if (previous_device_ != context.device) cudaSetDevice(previous_device_);
#endif
    if (signal_ && !std::uncaught_exceptions()) throw *signal_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool poll() {
    if (!stop_ && std::this_thread::get_id() == caller_ && Clock::now() > next_poll_) {
      const py::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) signal_.emplace();
      stop_ = signal_.has_value();
      next_poll_ = Clock::now() + kPollEvery;
    }
    return stop_;
  }

  static constexpr std::chrono::milliseconds kPollEvery{100};
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_poll_ = Clock::now() + kPollEvery;
  std::atomic<bool> stop_ = false;
  std::optional<py::error_already_set> signal_;
  int previous_device_ = cgl::kCpu;
};

std::vector<std::function<void(py::module_&)>> exports;

// `baseline` and `others` are one entry point's versions, in the order of Backend.
template <class Result, class... Args, class... Others>
bool export_kernel(const char* name, Result (*baseline)(const cgl::Context&, Args...),
                   Others... others) {
  const std::array<decltype(baseline), kGpu + 1> versions = {baseline, others...};
  const bool sizes_workspace = std::string_view(name).ends_with("_workspace");
  exports.push_back([=](py::module_& module) {
    module.def(name, [=](Args... args) {
      std::optional<int> device;
      (note_device(device, args), ...);
      Call call(device.value_or(cgl::kCpu), sizes_workspace);
      auto kernel = versions[call.context.device == cgl::kCpu ? cpu_backend.load() : kGpu];
      if (!kernel) {
        CGL_CHECK(call.context.device == cgl::kCpu, std::string(name) + " takes CPU tensors");
        kernel = versions[best_backend];
      }
      const py::gil_scoped_release unlocked;
      return kernel(call.context, args...);
    });
  });
  return true;
}

py::dict build_info() {
  using namespace py::literals;
  py::list backends;
  for (Backend backend : cpu_backends()) backends.append(kBackendNames[backend]);
  return py::dict("isa"_a = kBackendNames[cpu_backend], "cpu_backends"_a = backends,
                  "cuda_architectures"_a = py::str(CGL_CUDA_ARCHITECTURES).attr("split")(),
                  "without_cuda"_a = CGL_WITHOUT_CUDA, "compiler"_a = __VERSION__,
                  "lost_cores"_a = cgl::cores::lost.load());
}

}  // namespace

// Including an op's header exports its entry points.
#include "adam/adam.h"
#include "aggregate/aggregate.h"
#include "block/block.h"
#include "coverage/coverage.h"
#include "cross_entropy/cross_entropy.h"
#include "edge_list/edge_list.h"
#include "find_texts/find_texts.h"
#include "first_layer/first_layer.h"
#include "grow/grow.h"
#include "meta_update/meta_update.h"
#include "mlp/mlp.h"
#include "mmd/mmd.h"
#include "mmd_test/mmd_test.h"
#include "projection/projection.h"
#include "sample/sample.h"
#include "sparse_matmul/sparse_matmul.h"

PYBIND11_MODULE(_C, module) {
  torch = new Torch();
  if (const char* isa = std::getenv("CGL_CPU_ISA"); isa && *isa) set_cpu_backend(isa);
  module.def("build_info", &build_info);
  module.def("set_cpu_backend", &set_cpu_backend);
  py::class_<cgl::Memory>(module, "_Memory", py::buffer_protocol())
      .def_buffer([](cgl::Memory& memory) {
        return py::buffer_info(static_cast<uint8_t*>(memory.address()), memory.bytes());
      });
  module.def("spare_memory", [](int64_t bytes) { return std::make_unique<cgl::Memory>(bytes); });
  module.def("release_spare_memory", &cgl::Memory::release_spares);
  for (const auto& define : exports) define(module);
}
