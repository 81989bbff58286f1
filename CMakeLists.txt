cmake_minimum_required(VERSION 3.25)
project(adamix_ext LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# `import torch` has loaded its libraries before ours, so no path of the build is kept.
set(CMAKE_SKIP_RPATH ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/torch.cmake)
include(cmake/cuda.cmake)

include_directories(csrc)
add_library(torch_headers INTERFACE)
target_include_directories(torch_headers SYSTEM INTERFACE ${TORCH_DIR}/include)
target_compile_definitions(torch_headers INTERFACE TORCH_TARGET_VERSION=0x020b000000000000)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wno-psabi;-fno-math-errno>")

option(ADAMIX_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
if(ADAMIX_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

# Each device and instruction set gets a library of its own, which exports one table of kernels.
# So the linker can never hand a function built for AVX-512 to a processor without it.
function(add_kernel_library name)
  add_library(${name} MODULE csrc/common/table.cpp ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "_kernels_" SUFFIX ".so")
  target_link_libraries(${name} PRIVATE torch_headers)
  if(APPLE)
    target_link_options(${name} PRIVATE LINKER:-exported_symbol,_adamix_kernels)
  else()
    target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/exports.map)
  endif()
  install(TARGETS ${name} DESTINATION adamix_ext)
endfunction()

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
add_kernel_library(baseline ${cpu_sources})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi2)
  add_kernel_library(avx2 ${cpu_sources})
  target_compile_options(avx2 PRIVATE ${avx2_flags})
  add_kernel_library(avx512 ${cpu_sources})
  # GCC 12 wrongly warns of uninitialised values inside its own AVX-512 header.
  target_compile_options(avx512 PRIVATE ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
                         "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()

if(CMAKE_CUDA_COMPILER_LOADED)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
  add_kernel_library(cuda ${cuda_sources})
  target_compile_definitions(cuda PRIVATE USE_CUDA)
  target_link_libraries(cuda PRIVATE ${TORCH_DIR}/lib/libtorch_cuda.so)
endif()

file(GLOB host_sources CONFIGURE_DEPENDS csrc/host/*.cpp)
Python_add_library(_C MODULE csrc/module.cpp csrc/schemas.cpp ${host_sources})
# scikit-build-core asks for the limited API, except on a free-threaded Python, which has none.
if(SKBUILD_SABI_COMPONENT)
  target_compile_definitions(_C PRIVATE Py_LIMITED_API=0x030e0000)
  set_target_properties(_C PROPERTIES SUFFIX ".abi3.so")
endif()
target_link_libraries(_C PRIVATE torch_headers ${TORCH_DIR}/lib/libtorch_cpu${CMAKE_SHARED_LIBRARY_SUFFIX} ${CMAKE_DL_LIBS})
set_property(SOURCE csrc/module.cpp PROPERTY COMPILE_DEFINITIONS
  ADAMIX_TORCH_VERSION="${TORCH_VERSION}"
  ADAMIX_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}"
  ADAMIX_CUDA_ARCHITECTURES="${ADAMIX_CUDA_ARCHITECTURES}"
  ADAMIX_NO_CUDA_REASON="${ADAMIX_NO_CUDA_REASON}")
install(TARGETS _C DESTINATION adamix_ext)
