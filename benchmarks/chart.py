"""Draw the chart of AP against time, from the tables in docs/speed.md and docs/accuracy.md."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

DOCS = Path(__file__).parents[1] / "docs"
PUBLISHED_YOLO_AP = 43  # docs/accuracy.md says where it comes from


def column(page: str, heading: str) -> dict[str, float]:
    """The number that starts each cell under this heading, by the first cell of its row."""
    tables = (part.splitlines() for part in (DOCS / page).read_text("utf-8").split("\n\n"))
    lines = next(table for table in tables if f"| {heading} |" in table[0])
    headings, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:]] for line in lines)
    return {row[0]: float(row[headings.index(heading)].split()[0]) for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DOCS / "ap-and-time.png")
    out = parser.parse_args().out
    times, scores = column("speed.md", "ONNX Runtime, fp32"), column("accuracy.md", "Aquarium")

    figure = Figure((7.5, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", xlim=(5, 1000), ylim=(30, 50), ylabel="AP on Aquarium (%)")
    axes.set_xlabel("milliseconds for a 640 x 480 image (ONNX Runtime, two threads)")
    axes.set_xticks([5, 10, 20, 50, 100, 200, 500, 1000])
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    for name, time in times.items():
        if name.startswith("YOLO"):
            axes.axvline(time, color="tab:orange", linestyle="--", linewidth=1)
            axes.text(time, 49.7, f"{name}'s time", rotation=90, ha="right", va="top", size=9)
        else:
            axes.plot(time, scores[name], "o", color="tab:blue")
            axes.text(time, scores[name] - 0.5, name, ha="center", va="top", size=9)
    axes.axhline(PUBLISHED_YOLO_AP, color="grey", linestyle=":")
    label = "YOLOv8 from COCO weights:\npublished by others, not measured here"
    axes.text(950, PUBLISHED_YOLO_AP - 0.3, label, ha="right", va="top", size=9, color="dimgrey")
    figure.savefig(out)


if __name__ == "__main__":
    main()
