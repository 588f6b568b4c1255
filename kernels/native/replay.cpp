// Runs a recorded list of operations. Compiled once for each instruction set.
#include "attention.h"
#include "linear.h"

namespace chatcore {
namespace {

void keep_sampled(const Operation& operation, const Step& step) {
    const size_t width = padded(operation.input_width);
    for (int row = 0; row < step.num_sampled; ++row)
        __builtin_memcpy(operation.output + row * width, operation.input + step.sampled_rows[row] * width,
                         width * sizeof(float));
}

template <class F>
void run_operation(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    switch (operation.kind) {
        case kEmbed:
            return embed<F>(pool, operation, step);
        case kProject:
        case kProjectGated:
        case kProjectAdd:
            return Projection<F>(model, operation, operation.sampled_only ? step.num_sampled : step.num_rows).run(pool);
        case kAttend:
            return attend<F>(pool, model, operation, step);
        case kKeepSampled:
            return keep_sampled(operation, step);
    }
}

#if CHATCORE_BF16_DOT
using BFloat16Format = Format<BFloat16, BFloat16>;
#else
using BFloat16Format = Format<BFloat16, float>;
#endif

void replay(ThreadPool& pool, const Model& model, const Operation* operations, int32_t count, const Step& step) {
    const auto run = model.is_bfloat16 ? run_operation<BFloat16Format> : run_operation<Format<float, float>>;
    compute_rotations(pool, model, step);
    for (int index = 0; index < count; ++index) run(pool, model, operations[index], step);
}

}  // namespace

extern const InstructionSet CHATCORE_INSTRUCTION_SET = {kLanes, replay};

}  // namespace chatcore
