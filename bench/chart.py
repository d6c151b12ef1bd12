"""The README's chart."""

from pathlib import Path

from remote import Figures


def draw_chart(results: list[Figures], device: str, path: Path) -> None:
    import matplotlib.pyplot as plt  # only those who want the chart need it

    figure, axes = plt.subplots(figsize=(8, 1.1 + 0.3 * len(results)), layout="constrained")
    for offset, key, label, color in (
        (-0.2, "forward", "forward", "#9ecae1"),
        (0.2, "step", "forward and backward", "#08519c"),
    ):
        ratios = [result["peer"][key] / result["ours"][key] for result in results]
        bars = axes.barh([row + offset for row in range(len(results))], ratios, 0.4, label=label, color=color)
        axes.bar_label(bars, fmt="%.1f×", padding=2, size=7)
    axes.set_yticks(range(len(results)), [result["name"] for result in results])
    axes.set_xscale("log")
    axes.set_xticks([1, 3, 10, 30, 100], ["1×", "3×", "10×", "30×", "100×"])
    axes.set_xlim(left=min(1, axes.get_xlim()[0]))
    axes.set_ylim(len(results) - 0.4, -0.6)
    where = f"{results[0]['ours']['threads']} CPU threads" if device == "cpu" else device
    release = results[0]["peer"]["version"].partition("+")[0]
    axes.set_title(f"Speed relative to torch-harmonics {release}, float32, {where}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)
    figure.savefig(path, dpi=100)
