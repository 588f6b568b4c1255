"""The speed of GGUF files' steps, as a share of that of the same model in a format of Chatcore's."""

from __future__ import annotations

import argparse
from functools import partial

from chatcore_kernels.formats import FORMATS, GGUF
from steps import make_backend, make_decoder, make_program, make_segments, medians_in_turn

CASES = [(1, 1, 0), (1, 1, 3200), (8, 1, 3200), (1, 192, 1600)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the original model")
    parser.add_argument("weights", choices=["int4", "int8"])
    parser.add_argument("files", nargs="+", help="GGUF files of it")
    args = parser.parse_args()
    models = [(args.model, FORMATS[args.weights]), *((each, GGUF) for each in args.files)]
    programs = [make_program(make_decoder(name, make_backend(None, it))) for name, it in models]
    for case in CASES:
        segments = make_segments(*case)
        own, *others = medians_in_turn([partial(each, segments) for each in programs], at_least=8)
        shares = ", ".join(f"{own / each:.0%}" for each in others)
        print("{} sequences of {} tokens after {}:".format(*case), shares, flush=True)


if __name__ == "__main__":
    main()
