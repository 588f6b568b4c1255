"""The number formats of weights, activations and KV. Reading this table needs no torch."""

from typing import NamedTuple


class NumberFormat(NamedTuple):
    name: str
    bits: float  # A number's share of its group's scale is included.
    group_size: int = 0  # This many numbers share one scale. A float needs none.

    @property
    def is_quantised(self) -> bool:
        return self.group_size > 0


FLOAT32 = NumberFormat("float32", 32)
FLOAT16 = NumberFormat("float16", 16)
BFLOAT16 = NumberFormat("bfloat16", 16)
INT16 = NumberFormat("int16", 16.125, group_size=256)
INT8 = NumberFormat("int8", 8.125, group_size=256)
INT4 = NumberFormat("int4", 4.25, group_size=256)  # Each 32 have a 4-bit subscale too.
GGUF = NumberFormat("gguf", 8.5, group_size=32)  # A file's own blocks have this many bits at most.
FORMATS = {each.name: each for each in (FLOAT32, FLOAT16, BFLOAT16, INT16, INT8, INT4)}
