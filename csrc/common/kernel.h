// How an op declares its entry points, and what each call is told about where it runs.
#pragma once

#include <functional>

#include "common/tensor.h"

namespace cgl {

struct Context {
  // On the CPU, pass this to num_threads(...), or else pass 1: libgomp ends the threads that a
  // smaller team leaves out, and the next region has to start them again. It is at most
  // torch.get_num_threads() and can change between calls (see common/cores.h). An entry point whose
  // name ends in _workspace is given the most, so fewer threads must never need more memory.
  int threads = 1;
  void* stream = nullptr;  // This is torch's current CUDA stream. The tensors' device is current.
  int device = kCpu;

  // True once Ctrl-C is pending: skip the remaining work and return, and Python raises. Any thread
  // may ask, about once a millisecond at most; the calling thread's asking is what polls.
  std::function<bool()> interrupted;
};

}  // namespace cgl

#ifndef CGL_EXPORT  // bindings.cpp defines these two before it includes the ops' headers.
#define CGL_EXPORT(name)
#define CGL_EXPORT_CPU(name)
#endif

#define CGL_DECLARE(backend, result, name, parameters) \
  namespace cgl::backend {                             \
  result name parameters;                              \
  }

#define CGL_DECLARE_CPU(...) \
  CGL_DECLARE(baseline, __VA_ARGS__) CGL_DECLARE(avx2, __VA_ARGS__) CGL_DECLARE(avx512, __VA_ARGS__)

// Declares `name` in every backend's namespace and exports it as cgl_ext._C.name. Use it outside
// any namespace. The first parameter is a const Context&, which Python does not pass. NAME_cpu.cpp
// and NAME_cuda.cu each define the function in namespace cgl::CGL_BACKEND.
#define CGL_KERNEL(result, name, parameters)      \
  CGL_DECLARE_CPU(result, name, parameters)       \
  CGL_DECLARE(gpu, result, name, parameters)      \
  CGL_DECLARE(emulated, result, name, parameters) \
  CGL_EXPORT(name) static_assert(true)

// The same for an entry point that only takes CPU tensors.
#define CGL_CPU_KERNEL(result, name, parameters) \
  CGL_DECLARE_CPU(result, name, parameters)      \
  CGL_EXPORT_CPU(name) static_assert(true)
