"""Draws Chatcore's lead on each workload, over the best of a peer's runs."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

WORKLOADS = {
    "solo_tokens_per_s": "One user writing",
    "crowd_tokens_per_s": "Eight unrelated chats",
    "first_read_s": "Reading a 3,000-token document",
    "next_question_s": "The wait for each later question",
    "room_cold_s": "Eight people arriving at one new document",
    "room_warm_tokens_per_s": "Their follow-up answers",
    "room_warm_wait_s": "The wait for those",
    "longest_pause_s": "A stream's longest pause while another uploads",
    "label_rows_per_s": "Labelling short texts with one long prompt",
}


def lead(name: str, ours: float, theirs: list[float]) -> float:
    return ours / max(theirs) if name.endswith("_per_s") else min(theirs) / ours


def draw(leads: dict[str, float], path: Path) -> None:
    figure = Figure(figsize=(8.4, 3.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(leads), list(leads.values()), color="#0d9488")
    axes.bar_label(
        bars, [f"{each:.1f}\N{MULTIPLICATION SIGN}" for each in leads.values()], padding=4
    )
    axes.axvline(1, color="#52525b", linestyle="--", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel("times faster than llama.cpp (dashed) on the same two cores")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=Path, help="a JSON object with a number for each figure")
    parser.add_argument("peers", type=Path, nargs="+", help="the same for each of the peer's runs")
    parser.add_argument("--chart", type=Path, default=Path(__file__).parents[1] / "docs/race.png")
    args = parser.parse_args()
    ours, *peers = (json.loads(path.read_bytes()) for path in (args.ours, *args.peers))
    leads = {
        label: lead(name, ours[name], [peer[name] for peer in peers if name in peer])
        for name, label in WORKLOADS.items()
        if name in ours
    }
    draw(leads, args.chart)


if __name__ == "__main__":
    main()
