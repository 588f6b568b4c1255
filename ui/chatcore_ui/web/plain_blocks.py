"""Sends a chat's updates as they are, since all that the page's own work takes, the engine loses.

For each update Gradio would build anew every output that it leaves alone, and hand each of the
others to a thread. That is most of the cost of following an answer.
"""

from __future__ import annotations

from typing import Any

import gradio as gr
from gradio.block_function import BlockFunction
from gradio.state_holder import SessionState


class PlainBlocks(gr.Blocks):
    """A handler may return a dict of HTML by `elem_id`, which leaves its other outputs alone."""

    async def postprocess_data(
        self,
        block_fn: BlockFunction,
        predictions: list[Any] | dict[Any, Any],
        state: SessionState | None,
    ) -> list[Any]:
        if isinstance(predictions, dict):
            return [predictions.get(each.elem_id, gr.skip()) for each in block_fn.outputs]
        return await super().postprocess_data(block_fn, predictions, state)
