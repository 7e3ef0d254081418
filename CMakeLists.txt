cmake_minimum_required(VERSION 3.30)
project(flashbald LANGUAGES CXX)

option(FLASHBALD_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${FLASHBALD_WERROR})
# Link-time optimisation could move code between instruction sets.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Torch has loaded its own OpenMP runtime, and on macOS a second one would end the process.
set(openmp OpenMP::OpenMP_CXX)
if(APPLE)
  set(openmp "$<COMPILE_ONLY:${openmp}>")
endif()

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")

pybind11_add_module(_C NO_EXTRAS csrc/bindings.cpp csrc/cpu/dispatch.cpp)
target_link_libraries(_C PRIVATE ${openmp})

set(cpu_sources backend block_pivots covariance descending gains groups masked_conv masked_linear
                moments pivots posteriors random reading scores)
list(TRANSFORM cpu_sources REPLACE ".+" "csrc/cpu/\\0.cpp")

# The linker keeps the first copy of each inline function of the standard library. Archives come
# after the module's own objects, in the order added here, so add the plainest build first.
function(add_cpu_build isa vector_bytes)
  add_library(${isa} STATIC ${cpu_sources})
  target_compile_definitions(${isa} PRIVATE FB_ISA=${isa} FB_ISA_NAME="${isa}"
                                            FB_VECTOR_BYTES=${vector_bytes})
  target_compile_options(${isa} PRIVATE -fno-math-errno -fno-trapping-math -ffp-contract=fast ${ARGN})
  target_link_libraries(${isa} PRIVATE ${openmp})
  target_link_libraries(_C PRIVATE ${isa})
endfunction()

add_cpu_build(baseline 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_build(avx2 32 -mavx2 -mfma -mtune=skylake)
  add_cpu_build(avx512 64 -mavx2 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl
                -mprefer-vector-width=512)
  target_compile_definitions(_C PRIVATE FB_X86_BUILDS)
endif()

# -DCMAKE_CUDA_COMPILER= with no value builds for the CPU alone.
include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES "80;90" CACHE STRING "Each gets machine code and PTX")
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)  # The module then imports without a driver.
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
  add_library(cuda_kernels STATIC ${cuda_sources})
  # With FLASHBALD_WERROR, a spill in any kernel fails the build.
  target_compile_options(cuda_kernels PRIVATE --extended-lambda -lineinfo --ftz=true -Xptxas=--warn-on-spills
                                              -Xcompiler=-Wall,-Wextra)
  target_link_libraries(_C PRIVATE cuda_kernels)
else()
  target_sources(_C PRIVATE csrc/cuda/absent.cpp)
endif()

install(TARGETS _C LIBRARY DESTINATION flashbald)
