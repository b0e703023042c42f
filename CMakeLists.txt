cmake_minimum_required(VERSION 3.25.2)  # The first that compiles CUDA as C++20.
project(cgl_ext LANGUAGES CXX)

option(CGL_CUDA "Compile the CUDA kernels" OFF)
set(CGL_WITHOUT_CUDA "CGL_CUDA is off" CACHE STRING "What `cgl info` says if CGL_CUDA is off")
option(CGL_EMULATION "Tests only: also compile the CUDA kernels for the thread-block emulation" OFF)
option(CGL_SANITIZE "Tests only: AddressSanitizer and UBSan" OFF)

# One folder of csrc/ each.
set(ops grow block sample aggregate edge_list mmd mmd_test coverage sparse_matmul adam
        meta_update projection cross_entropy first_layer)
set(cpu_only_ops mlp find_texts)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

set(x86 0)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(x86 1)
endif()

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-fno-math-errno>")
if(CGL_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=address,undefined)
endif()

foreach(op IN LISTS ops cpu_only_ops)
  list(APPEND cpu_sources csrc/${op}/${op}_cpu.cpp)
endforeach()
foreach(op IN LISTS ops)
  list(APPEND cuda_sources csrc/${op}/${op}_cuda.cu)
endforeach()

pybind11_add_module(_C NO_EXTRAS csrc/bindings.cpp)
target_link_libraries(_C PRIVATE OpenMP::OpenMP_CXX)
set_source_files_properties(csrc/bindings.cpp PROPERTIES COMPILE_OPTIONS -O1)

# Compiles the sources in namespace cgl::<name>. Objects link in the order of these calls, and the
# linker keeps the first copy of an inline function, so wider instruction sets must come last.
function(add_backend name)
  add_library(${name} OBJECT ${ARGN})
  target_compile_definitions(${name} PRIVATE CGL_BACKEND=${name})
  target_link_libraries(${name} PRIVATE OpenMP::OpenMP_CXX)
  target_link_libraries(_C PRIVATE ${name})
  string(TOUPPER ${name} upper)
  target_compile_definitions(_C PRIVATE CGL_HAS_${upper})
endfunction()

add_backend(baseline ${cpu_sources})

if(CGL_CUDA)
  enable_language(CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  add_backend(gpu ${cuda_sources})
  target_compile_options(gpu PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo>")
  string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
  target_compile_definitions(_C PRIVATE CGL_CUDA_ARCHITECTURES="${architectures}")
  target_link_libraries(_C PRIVATE CUDA::cudart_static)
  set(CGL_WITHOUT_CUDA "")
endif()
target_compile_definitions(_C PRIVATE CGL_WITHOUT_CUDA="${CGL_WITHOUT_CUDA}")

if(CGL_EMULATION)
  # A source has one language in a folder, so each .cu file is included from a .cpp file.
  foreach(source IN LISTS cuda_sources)
    get_filename_component(stem ${source} NAME_WE)
    file(CONFIGURE OUTPUT ${stem}.cpp CONTENT "#include \"${CMAKE_SOURCE_DIR}/${source}\"\n")
    list(APPEND emulated_sources ${CMAKE_BINARY_DIR}/${stem}.cpp)
  endforeach()
  add_backend(emulated python_tests/emulation/emulation.cpp ${emulated_sources})
  target_include_directories(emulated PRIVATE python_tests/emulation)
  target_compile_options(emulated PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
  # Like nvcc, fuse multiplications into additions. At -O1, GCC needs the second flag for that.
  target_compile_options(emulated PRIVATE -ffp-contract=fast
    $<$<CXX_COMPILER_ID:GNU>:-fexpensive-optimizations> "$<${x86}:-mfma;-mf16c>")
endif()

if(x86 AND CGL_SANITIZE)
  # To save time, this build has one CPU backend, which uses all of this machine's instructions.
  target_compile_options(baseline PRIVATE -march=native)
elseif(x86)
  add_backend(avx2 ${cpu_sources})
  target_compile_options(avx2 PRIVATE -march=x86-64-v3)
  add_backend(avx512 ${cpu_sources})
  target_compile_options(avx512 PRIVATE -march=x86-64-v4 -mprefer-vector-width=512)
endif()
