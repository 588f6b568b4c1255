// The library's C interface, and the choice of instruction set.
#include <cstring>
#include <exception>

#include "program.h"
#include "thread_pool.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace chatcore {

extern const InstructionSet portable, avx2, avx512, avx512_bf16;

namespace {

// Null unless it was compiled in and this processor can run it.
const InstructionSet* find(const char* name) {
    const auto is = [name](const char* other) { return std::strcmp(name, other) == 0; };
#if defined(CHATCORE_HAS_avx2)
    if (is("avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &avx2;
#endif
#if defined(CHATCORE_HAS_avx512)
    const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (is("avx512") && has_avx512) return &avx512;
#endif
#if defined(CHATCORE_HAS_avx512_bf16)
    if (is("avx512_bf16") && has_avx512 && __builtin_cpu_supports("avx512bf16")) return &avx512_bf16;
#endif
    return is("portable") ? &portable : nullptr;
}

}  // namespace

// Floats in a vector, or 0 where the instruction set is unavailable.
EXPORT int32_t chatcore_lanes(const char* instruction_set) {
    const InstructionSet* found = find(instruction_set);
    return found ? found->lanes : 0;
}

// Intel's processors have the BF16 dot product, but do more with float32 multiply-adds.
EXPORT int32_t chatcore_has_fast_bf16_dot() {
#if defined(CHATCORE_HAS_avx512_bf16)
    return !__builtin_cpu_is("intel");
#else
    return false;
#endif
}

EXPORT ThreadPool* chatcore_start_threads(int32_t count) {
    try {
        return new ThreadPool(count);
    } catch (const std::exception&) {
        return nullptr;
    }
}

EXPORT void chatcore_stop_threads(ThreadPool* pool) { delete pool; }

EXPORT void chatcore_run(const char* instruction_set, ThreadPool* pool, const Model* model,
                         const Operation* operations, int32_t count, const Step* step) {
    find(instruction_set)->run(*pool, *model, operations, count, *step);
}

}  // namespace chatcore
