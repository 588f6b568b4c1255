cmake_minimum_required(VERSION 3.20)
project(chatcore_kernels LANGUAGES NONE)
set(CMAKE_MSVC_RUNTIME_LIBRARY MultiThreaded)  # So that Windows needs no further DLL

install(FILES ../data/sample.md DESTINATION chatcore_ui/web)

# Without a suitable compiler the package still installs, and runs on its torch back end.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)  # clang-cl takes other options.
  unset(CMAKE_CXX_COMPILER CACHE)
  message(WARNING "Found neither GCC nor Clang: Chatcore will run without its CPU kernels, several times slower.")
  return()
endif()

include(CheckCXXSourceCompiles)
find_package(Threads REQUIRED)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -fno-math-errno -ffp-contract=fast)

add_library(kernels MODULE native/library.cpp native/thread_pool.cpp)
set_target_properties(kernels PROPERTIES PREFIX "" OUTPUT_NAME libchatcore SUFFIX .so)
target_link_libraries(kernels PRIVATE Threads::Threads)
# A Python may bring an older libstdc++ than the compiler's, as conda's do.
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;LINKER:--exclude-libs,ALL" links_statically)
if(links_statically)
  target_link_options(kernels PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
endif()
if(MINGW)
  target_link_options(kernels PRIVATE -static)  # Python does not look for DLLs on the PATH.
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC cannot align the stack for AVX on Windows, but spills as if it had.
    add_compile_options(-Wa,-muse-unaligned-vector-move)
  endif()
elseif(WIN32)
  # __builtin_cpu_supports needs Clang's own runtime, which it does not link beside Microsoft's.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} --rtlib=compiler-rt -print-libgcc-file-name
    OUTPUT_VARIABLE builtins OUTPUT_STRIP_TRAILING_WHITESPACE)
  file(TO_CMAKE_PATH "${builtins}" builtins)
  target_link_libraries(kernels PRIVATE "${builtins}")
  set(CMAKE_REQUIRED_LIBRARIES "${builtins}")
endif()
install(TARGETS kernels DESTINATION chatcore_kernels/cpu)

# `product` is the instruction at the heart of the tile: FLOAT32, BFLOAT16 or INT16. A build
# for INT16 has the byte kernels too.
function(add_instruction_set name lanes product)
  add_library(${name} OBJECT native/replay.cpp)
  target_compile_options(${name} PRIVATE ${ARGN})
  target_compile_definitions(${name} PRIVATE
    CHATCORE_INSTRUCTION_SET=${name} CHATCORE_LANES=${lanes} CHATCORE_${product}_PRODUCT)
  target_compile_definitions(kernels PRIVATE CHATCORE_HAS_${name})
  target_link_libraries(kernels PRIVATE ${name})
endfunction()

function(add_if_known feature name)
  check_cxx_source_compiles("int main() { return __builtin_cpu_supports(\"${feature}\"); }" knows_${name})
  if(knows_${name})
    add_instruction_set(${name} ${ARGN} -m${feature})
  endif()
endfunction()

add_instruction_set(portable 4 FLOAT32)
add_instruction_set(portable_int16 4 INT16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  set(avx2 -mavx2 -mfma)
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_instruction_set(avx2 8 FLOAT32 ${avx2})
  add_instruction_set(avx2_int16 8 INT16 ${avx2})
  add_instruction_set(avx512 16 FLOAT32 ${avx512})
  add_instruction_set(avx512_int16 16 INT16 ${avx512})
  add_if_known(avxvnni avx_vnni 8 INT16 ${avx2})
  add_if_known(avx512vnni avx512_vnni 16 INT16 ${avx512})
  add_if_known(avx512bf16 avx512_bf16 16 BFLOAT16 ${avx512})
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    add_if_known(amx-int8 amx 16 INT16 ${avx512} -mavx512vnni -mamx-tile)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  add_instruction_set(neon_dot 4 INT16 -march=armv8.2-a+dotprod)
endif()
