# The CUDA kernels, compiled for a CPU. tests/standin/__init__.py builds this.
cmake_minimum_required(VERSION 3.30)
project(standin LANGUAGES CXX)

set(CSRC "${CMAKE_CURRENT_SOURCE_DIR}/../../csrc")
option(SANITISE "Check addresses and undefined behaviour" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

file(GLOB kernels CONFIGURE_DEPENDS "${CSRC}/cuda/*.cu")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_library(standin SHARED threads.cpp ${kernels})
target_include_directories(standin PRIVATE . "${CSRC}")
target_compile_options(standin PRIVATE -O1 -fno-strict-aliasing -Wall -Wextra -Werror
                                       -Wno-unknown-pragmas)
if(SANITISE)
  target_compile_options(standin PRIVATE -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(standin PRIVATE -fsanitize=address,undefined)
endif()
