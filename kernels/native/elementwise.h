// Operations on each row by itself. Each leaves zeros in the padding, as products need.
#pragma once

#include "activations.h"
#include "thread_pool.h"
#include "tile.h"

namespace chatcore {
namespace {

inline void transform_row(const Model& model, const Operation& operation, int row) {
    const int width = padded(operation.output_width);
    const float* input = operation.input + size_t(row) * padded(operation.input_width);
    float* output = operation.output + size_t(row) * width;
    const auto fill = [&](const auto& function) {
        for (int index = 0; index < width; index += kLanes) store(output + index, function(load(input + index), index));
    };
    const float factor = operation.factor;
    if (operation.kind == kColumns) {
        __builtin_memcpy(output, input + operation.offset, operation.output_width * sizeof(float));
        __builtin_memset(output + operation.output_width, 0, (width - operation.output_width) * sizeof(float));
    } else if (operation.kind == kAddNormalised) {
        const float scale = inverse_rms(input, operation.input_width, model.norm_epsilon);
        fill([&](Floats x, int index) { return load(output + index) + x * scale * load(operation.norm + index); });
    } else if (operation.kind == kGate) {
        const float* gates = operation.gates + size_t(row) * width;
        fill([&](Floats x, int index) { return x * activate(operation.activation, load(gates + index)); });
    } else if (operation.kind == kCap) {
        fill([&](Floats x, int) { return times_sigmoid(broadcast(2 * factor), x * (2 / factor)) - factor; });
    } else {
        fill([&](Floats x, int) { return x * factor; });
    }
}

inline void transform_rows(ThreadPool& pool, const Model& model, const Operation& operation, const Step& step) {
    pool.for_each(operation.sampled_only ? step.num_sampled : step.num_rows, [&](int row) { transform_row(model, operation, row); });
}

}  // namespace
}  // namespace chatcore
