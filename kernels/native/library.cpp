// The library's C interface, and the choice of instruction set.
#include <atomic>
#include <cstring>
#include <exception>

#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "program.h"
#include "thread_pool.h"

#if defined(_WIN32)
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace chatcore {

extern const InstructionSet portable, portable_int16, avx2, avx2_int16, avx_vnni, avx512, avx512_int16,
    avx512_vnni, avx512_bf16, amx, neon_dot;

namespace {

#if defined(CHATCORE_HAS_amx)
// Linux lets a process use the tiles only once it has asked.
bool may_use_amx() {
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    static const bool may = __builtin_cpu_supports("amx-int8") && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
    return may;
}
#endif

#if defined(CHATCORE_HAS_neon_dot)
bool has_dot_product() {
#if defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__APPLE__)
    return true;
#else
    return false;
#endif
}
#endif

// Null unless it was compiled in and this processor can run it.
const InstructionSet* find(const char* name) {
    const auto is = [name](const char* other) { return std::strcmp(name, other) == 0; };
#if defined(CHATCORE_HAS_avx2)
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (is("avx2") && has_avx2) return &avx2;
    if (is("avx2_int16") && has_avx2) return &avx2_int16;
#endif
#if defined(CHATCORE_HAS_avx_vnni)
    if (is("avx_vnni") && has_avx2 && __builtin_cpu_supports("avxvnni")) return &avx_vnni;
#endif
#if defined(CHATCORE_HAS_avx512)
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (is("avx512") && has_avx512) return &avx512;
    if (is("avx512_int16") && has_avx512) return &avx512_int16;
#endif
#if defined(CHATCORE_HAS_avx512_bf16)
    if (is("avx512_bf16") && has_avx512 && __builtin_cpu_supports("avx512bf16")) return &avx512_bf16;
#endif
#if defined(CHATCORE_HAS_avx512_vnni)
    if (is("avx512_vnni") && has_avx512 && __builtin_cpu_supports("avx512vnni")) return &avx512_vnni;
#endif
#if defined(CHATCORE_HAS_amx)
    if (is("amx") && has_avx512 && __builtin_cpu_supports("avx512vnni") && may_use_amx()) return &amx;
#endif
#if defined(CHATCORE_HAS_neon_dot)
    if (is("neon_dot") && has_dot_product()) return &neon_dot;
#endif
#if defined(CHATCORE_HAS_portable_int16)
    if (is("portable_int16")) return &portable_int16;
#endif
#if defined(CHATCORE_HAS_portable)
    if (is("portable")) return &portable;
#endif
    return nullptr;
}

}  // namespace

// Floats in a vector, or 0 where the instruction set is unavailable.
EXPORT int32_t chatcore_lanes(const char* instruction_set) {
    const InstructionSet* found = find(instruction_set);
    return found ? found->lanes : 0;
}

EXPORT ThreadPool* chatcore_start_threads(int32_t count) {
    try {
        return new ThreadPool(count);
    } catch (const std::exception&) {
        return nullptr;
    }
}

EXPORT void chatcore_stop_threads(ThreadPool* pool) { delete pool; }

EXPORT int64_t chatcore_panel_bytes(const char* instruction_set, NumberType weights, int32_t num_inputs) {
    return find(instruction_set)->panel_bytes(weights, num_inputs);
}

EXPORT void chatcore_pack(const char* instruction_set, ThreadPool* pool, const Packing* packing) {
    find(instruction_set)->pack(*pool, *packing);
}

EXPORT int64_t chatcore_exercise(const char* instruction_set, ThreadPool* pool, int32_t num_tasks, NumberType weights,
                                 int32_t turns) {
    std::atomic<int64_t> operations{0};
    pool->for_each(num_tasks, [&](int) { operations += find(instruction_set)->exercise(weights, turns); });
    return operations;
}

EXPORT uint32_t chatcore_read(const char* instruction_set, ThreadPool* pool, int32_t num_tasks,
                              const char* memory, int64_t task_bytes) {
    std::atomic<uint32_t> checksum{0};
    pool->for_each(num_tasks, [&](int task) { checksum ^= find(instruction_set)->read(memory + task * task_bytes, task_bytes); });
    return checksum;
}

EXPORT void chatcore_run(const char* instruction_set, ThreadPool* pool, const Model* models,
                         const Operation* operations, int32_t count, const Step* steps) {
    find(instruction_set)->run(*pool, models, operations, count, steps);
}

}  // namespace chatcore
