# Enables CUDA where build_tools/toolchain.py finds a usable nvcc, with or without a GPU.
set(ADAMIX_CUDA AUTO CACHE STRING "Build the CUDA kernels: AUTO, ON or OFF")
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env ADAMIX_CUDA=${ADAMIX_CUDA}
          ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/build_tools/toolchain.py ${TORCH_DIR}
  OUTPUT_VARIABLE choice OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT choice nvcc ADAMIX_CUDA_ARCHITECTURES ADAMIX_NO_CUDA_REASON)
if(NOT nvcc)
  message(STATUS "Building the CPU kernels alone: ${ADAMIX_NO_CUDA_REASON}")
  return()
endif()

string(REPLACE " " ";" wanted "${ADAMIX_CUDA_ARCHITECTURES}")
set(CMAKE_CUDA_ARCHITECTURES "")
foreach(architecture ${wanted})
  if(NOT architecture MATCHES "^([0-9]+)\\.([0-9][af]?)(\\+PTX)?$")
    message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST must hold versions such as 8.6 or 9.0+PTX, got ${architecture}")
  endif()
  list(APPEND CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2}-real)
  if(CMAKE_MATCH_3)
    list(APPEND CMAKE_CUDA_ARCHITECTURES ${CMAKE_MATCH_1}${CMAKE_MATCH_2}-virtual)
  endif()
endforeach()

set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "")
# NVIDIA's wheels keep the runtime in lib, and nvcc looks for it in lib64.
cmake_path(SET runtime NORMALIZE ${nvcc}/../../lib)
if(EXISTS ${runtime}/libcudart_static.a)
  set(ENV{CUDAFLAGS} "$ENV{CUDAFLAGS} -L${runtime}")
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
# Debian 12's CMake, 3.25.1, doesn't know this flag.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
