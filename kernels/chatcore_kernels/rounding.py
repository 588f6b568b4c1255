"""Rounds a matrix to int8 or int4, so that its products with typical inputs change least."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.contract import Backend
from chatcore_kernels.formats import INT4, INT8, NumberFormat
from chatcore_kernels.quantised import (
    GROUP,
    SUBGROUP,
    Levels,
    QuantisedMatrix,
    pack,
    padded,
    rotate,
    round_to_int8,
    source_rows,
)

# Rounding errors are made up for within this many inputs. A wider window needs more samples.
_WINDOW = 2048
# This share of the inputs' mean square is taken to be noise, since the samples are few.
_DAMPING = 0.3
_WEIGHTS_AT_ONCE = 1 << 24
# A few tokens have huge activations, and must not decide alone.
_LONGEST_SAMPLE = 4


def quantise(
    weight: Tensor, number_format: NumberFormat, is_gated: bool, samples: Tensor | None = None
) -> QuantisedMatrix:
    """`weight` is [outputs, inputs], and `samples` are inputs that it gets: [tokens, inputs]."""
    if weight.dim() != 2 or not weight.numel() or (is_gated and len(weight) % 2):
        raise ValueError(f"a weight of the shape {tuple(weight.shape)} is no such matrix")
    num_outputs, num_inputs = len(weight) // (1 + is_gated), weight.shape[1]
    padding, device = (0, padded(num_inputs) - num_inputs), weight.device
    # Random signs keep the rotation from gathering a row's mean in one place.
    signs = torch.randint(2, (num_inputs,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    scales, feedback = signs.to(device, torch.float32), None
    if samples is not None:
        lengths = samples.norm(dim=1, keepdim=True).clamp(min=1e-20)
        samples = samples * (_LONGEST_SAMPLE * lengths.median() / lengths).clamp(max=1)
        scales = scales * _balance(weight, samples)
        if number_format == INT4:
            turned = rotate(functional.pad(samples * scales, padding))
            feedback = [_error_feedback(each) for each in turned.split(_WINDOW, dim=1)]

    panels = []
    columns_at_once = max(1, _WEIGHTS_AT_ONCE // num_inputs // 64) * 64
    for rows in source_rows(num_outputs, is_gated).to(device).split(columns_at_once):
        part = weight[rows].float().div_(scales).masked_fill_((rows < 0)[:, None], 0)
        part = rotate(functional.pad(part, padding))
        panels.append(pack(_to_int4(part, feedback) if number_format == INT4 else _to_int8(part)))
    input_scales = functional.pad(scales, padding)
    return QuantisedMatrix(
        number_format, torch.cat(panels), input_scales, num_inputs, num_outputs, is_gated
    )


def _balance(weight: Tensor, samples: Tensor) -> Tensor:
    """Meet halfway between each input's size and its weights', which makes the error least."""

    def sizes(rows: Tensor) -> Tensor:
        squares = sum(each.float().square().sum(0) for each in rows.split(1024))
        lengths = torch.as_tensor(squares).sqrt()
        return lengths / lengths.median().clamp(min=1e-20) + 0.1

    return (sizes(weight) / sizes(samples)).sqrt()


def _error_feedback(samples: Tensor) -> Tensor:
    """Entry [k, j] is the share of input j's rounding error that the later input k makes up for.

    This is GPTQ (Frantar and others, 2022), in the LDL form of QuIP (Chee and others, 2023).
    """
    products = samples.T @ samples
    products.diagonal().add_(_DAMPING * products.diagonal().mean() + 1e-20)
    factor = torch.linalg.cholesky_ex(products.flip(0, 1)).L.flip(0, 1)
    return (factor / factor.diagonal()).T.contiguous()


def _to_int8(weight: Tensor) -> Levels:
    levels, scales = zip(*map(round_to_int8, weight.split(GROUP, dim=1)), strict=True)
    return Levels(torch.cat(levels, 1), torch.cat(scales, 1), None)


def _to_int4(weight: Tensor, feedback: list[Tensor] | None) -> Levels:
    """All work is on [inputs, columns], in which one input's weights lie together."""
    exact = weight.T.contiguous()
    levels, errors = torch.empty_like(exact), torch.empty_like(exact[:_WINDOW])
    scales, subscales = [], []
    for start in range(0, len(exact), GROUP):
        group, at = exact[start : start + GROUP], start % _WINDOW
        shares = feedback[start // _WINDOW] if feedback else None
        aims = (
            group if shares is None else group.addmm(shares[at : at + len(group), :at], errors[:at])
        )
        scales.append(scale := (aims.abs().amax(0) + 1e-20) / (8 * 15))
        for offset in range(0, len(group), SUBGROUP):
            own, first = slice(offset, offset + SUBGROUP), at + offset
            aim, chosen = aims[own], levels[start : start + GROUP][own]
            if shares is not None:
                aim = aim.addmm(shares[first : first + SUBGROUP, at:first], errors[at:first])
            subscales.append(subscale := _best_subscale(aim / scale))
            step = subscale * scale
            if shares is None:
                chosen.copy_(aim.div(step).round_().clamp_(-8, 7))
            else:
                within = slice(first, first + SUBGROUP)
                _round_in_turn(
                    group[own], aim, step, shares[within, within], chosen, errors[within]
                )
    return Levels(
        levels.to(torch.int8).T.contiguous(),
        torch.stack(scales, 1),
        torch.stack(subscales, 1).nan_to_num_(8).to(torch.int8),
    )


def _best_subscale(values: Tensor) -> Tensor:
    """The sign gives the largest value the longer side of -8 to 7. Two sizes are then tried."""
    low, high = values.amin(0), values.amax(0)
    smaller = (torch.maximum(high, -low) / 8 - 0.2).floor_().clamp_(8, 14)
    signs = torch.where(high > -low, -1.0, 1.0)

    def error(subscale: Tensor) -> Tensor:
        exact = values / subscale
        return exact.sub_(exact.round().clamp_(-8, 7)).square_().sum(0) * subscale.square()

    first, second = signs * smaller, signs * (smaller + 1)
    return torch.where(error(first) < error(second), first, second)


def _round_in_turn(
    exact: Tensor, aims: Tensor, step: Tensor, shares: Tensor, levels: Tensor, errors: Tensor
) -> None:
    """Fill `levels` and `errors`, one input after the other."""
    for index, (weight, aim, level) in enumerate(zip(exact, aims, levels, strict=True)):
        torch.addmv(aim, errors[:index].T, shares[index, :index], out=level)
        level.div_(step).round_().clamp_(-8, 7)
        torch.addcmul(weight, level, step, value=-1, out=errors[index])


def as_embeddings(backend: Backend, table: Tensor) -> Tensor | QuantisedMatrix:
    """An embedding's error is averaged with no other, so beside quantised weights it has 8 bits."""
    return quantise(table, INT8, is_gated=False) if backend.weights in (INT8, INT4) else table
