"""Draws the ratios in docs/performance.md as docs/performance.svg."""

import re
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[2] / "docs"


def ratios():
    """By engine, then by workload."""
    found = defaultdict(dict)
    for row in (DOCS / "performance.md").read_text().splitlines():
        if heading := re.match(r"\| (\w+), ms \| keelstore ", row):
            engine = heading[1]
        elif cells := re.fullmatch(r"\| (.+?) \|.* \*\*([\d.]+)\*\* \|.*", row):
            found[engine][cells[1]] = float(cells[2])
    return found


def main():
    engines = ratios()
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "keelstore"}):
        figure, panels = pyplot.subplots(
            1, len(engines), sharex=True, sharey=True, figsize=(9, 3.4), layout="constrained"
        )
        for panel, (engine, workloads) in zip(panels, engines.items(), strict=True):
            bars = panel.barh(list(workloads), workloads.values())
            panel.bar_label(bars, fmt="%.1f", padding=3, bbox={"color": "white", "pad": 0})
            panel.axvline(2, color="black", linestyle=":")
            panel.set_title(engine)
            panel.margins(x=0.3)
        panels[0].invert_yaxis()
        figure.supxlabel("Times as fast as the fastest ORM. The dotted line is twice.", size=10)
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
