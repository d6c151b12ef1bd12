"""Runs the code of docs/tutorial.md and draws its pictures. Start it in a folder that holds hgt.nc."""

import argparse
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from globe import seen_from
from matplotlib import pyplot
from matplotlib.ticker import MaxNLocator
from PIL import Image

PAGE = Path(__file__).resolve().parents[1] / "docs" / "tutorial.md"
SIGNED = "RdBu_r"


def run_page_until_saving() -> SimpleNamespace:
    """The page's variables. Its later sections write files, and have no pictures."""
    names: dict[str, Any] = {}
    text = PAGE.read_text().partition("\n## Save and load")[0]
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(block, PAGE.name, "exec"), names)
    return SimpleNamespace(**names)


def steps(low: float, high: float) -> Any:
    """Round values, for contours."""
    return MaxNLocator(16).tick_values(low, high)


def steps_about_zero(values: torch.Tensor) -> Any:
    limit = float(values.abs().max())
    return steps(-limit, limit)


def draw_map(axes: Any, page: SimpleNamespace, values: torch.Tensor, title: str, **style: Any) -> Any:
    axes.set(title=title, aspect="equal", xlabel="longitude, °E", ylabel="latitude, °N")
    axes.set(xticks=range(0, 360, 90), yticks=range(-90, 91, 45))
    return axes.contourf(page.lon.numpy(), page.lat.numpy(), values.squeeze().numpy(), **style)


def zoom_in(axes: Any, title: str, reach: float) -> None:
    axes.set(title=title, aspect="equal", xlim=(-reach, reach), ylim=(-reach, reach), xticks=[], yticks=[])


def field(page: SimpleNamespace) -> Any:
    figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 3), layout="constrained")
    heights, anomalies = page.heights[-1], page.anomalies[-1]
    levels = steps(float(heights.min()), float(heights.max()))
    drawn = draw_map(left, page, heights, "500 hPa height, February 1977", levels=levels)
    figure.colorbar(drawn, label="height, m", shrink=0.8)
    title = "The same, less the mean of the first 13 months"
    drawn = draw_map(right, page, anomalies, title, levels=steps_about_zero(anomalies), cmap=SIGNED)
    figure.colorbar(drawn, label="anomaly, m", shrink=0.8)
    return figure


def planar(page: SimpleNamespace) -> Any:
    figure, rows = pyplot.subplots(2, len(page.places), figsize=(10, 5), layout="constrained")
    figure.suptitle("One round bump after a blur, seen from above. Dots are grid points")
    levels = steps(0, float(page.planar_blur.max()))
    for row, name, blurs in zip(rows, ("planar", "DISCO"), (page.planar_blur, page.disco_blur), strict=True):
        for axes, place, blur in zip(row, page.places, blurs, strict=True):
            right, up, near = seen_from(page.grid, place, 0)
            shown = near > 0.8
            values = blur.flatten()[shown].clamp(min=0).numpy()
            drawn = axes.tricontourf(right[shown], up[shown], values, levels=levels, cmap="YlOrRd")
            axes.scatter(right[shown], up[shown], 1, "0.4", linewidths=0)
            zoom_in(axes, f"{name}, at {place}°N", 0.35)
    figure.colorbar(drawn, ax=rows, label="value; the bump's peak was 1", shrink=0.8)
    return figure


def one_filter(page: SimpleNamespace) -> Any:
    figure: Any = pyplot.figure(figsize=(11, 5.2), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=(2, 3))

    south, east = torch.meshgrid(torch.linspace(-1, 1, 101), torch.linspace(-1, 1, 101), indexing="ij")
    u = south.hypot(east)
    functions = page.basis.evaluate(u, east.atan2(south) % (2 * torch.pi)).float()
    functions[u > 1] = torch.nan
    functions /= functions.abs().nanmean((0, 1))  # as the layer normalises them
    total = functions @ page.weights
    limit = float(total.nan_to_num().abs().max())
    style = {"cmap": pyplot.get_cmap(SIGNED, 21), "vmin": -limit, "vmax": limit}

    top.suptitle("The basis functions of fourier-bessel (2, 2), and their weights. North is up")
    row = top.subplots(1, len(page.weights))
    for axes, function, weight in zip(row, functions.unbind(-1), page.weights, strict=True):
        drawn = axes.imshow(function.numpy(), **style)
        axes.set_title(f"{weight:+.1f} ×")
        axes.axis("off")
    top.colorbar(drawn, ax=row, label="value", shrink=0.8)

    bottom.suptitle("Their weighted sum is the filter. Each sample is drawn in proportion to its area")
    row = bottom.subplots(1, 4)
    row[0].imshow(total.numpy(), extent=(-1, 1, -1, 1), **style)
    zoom_in(row[0], "the filter", 1.15)
    for axes, place in zip(row[1:], (0, 60, 85), strict=True):
        inside, values = page.sampled(place)
        shares = page.shares[inside]
        right, up, _ = seen_from(page.grid, place, 0)[:, inside.flatten()] / page.cutoff
        colours = (values @ page.weights * shares.sum() / shares).numpy()
        drawn = axes.scatter(right, up, 1e6 * shares, colours, edgecolors="0.4", linewidths=0.3, **style)
        zoom_in(axes, f"{len(shares)} points at {place}°N", 1.15)
    bottom.colorbar(drawn, ax=row, label="value", shrink=0.8)
    return figure


def cutoffs(page: SimpleNamespace) -> Any:
    figure, axes = pyplot.subplots(figsize=(8.5, 4), layout="constrained")
    for name, errors in page.errors.items():
        axes.plot(page.cutoffs, errors, marker="o", label=name)
    for name, style in (("bilinear", ":"), ("bicubic", "--")):
        error = (page.baselines[f"climate + {name} anomalies"] - page.heights)[page.validation]
        axes.axhline(page.rms(error), color="0.3", linestyle=style, label=f"{name} anomalies")
    axes.set(title="One fitted filter", xlabel="cutoff, degrees", ylabel="error in the validation months, m")
    figure.legend(loc="outside right center")
    return figure


def normalisations(page: SimpleNamespace) -> Any:
    figure, rows = pyplot.subplots(2, 2, figsize=(10, 5.5), sharex=True, layout="constrained")
    figure.suptitle("The response to a field of ones. Note the scales of the lower panels")
    for (degrees, mode), response in page.responses.items():
        bump, saddle = rows[:, int(degrees > 5)]
        style = "--" if mode == "modal" else "-"
        bump.plot(page.lat, response[0], style, label=mode)
        bump.set(title=f"the bump (function 0), cutoff {degrees}°", ylabel="response")
        saddle.plot(page.lat, response[3], style)
        saddle.set(title=f"a saddle (function 3), cutoff {degrees}°", ylabel="response")
        saddle.set(xlabel="latitude, °N", xticks=range(-90, 91, 30))
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside right center")
    return figure


def errors(page: SimpleNamespace) -> Any:
    figure, row = pyplot.subplots(1, 3, figsize=(12, 2.6), sharey=True, layout="constrained")
    figure.suptitle("February 1977, a test month")
    estimates = page.baselines | page.estimates
    names = ("climate + bilinear anomalies", "climate + bicubic anomalies", "the network")
    for axes, name in zip(row, names, strict=True):
        error = (estimates[name] - page.heights)[-1]
        title = f"{name}: {page.rms(error):.1f} m"
        drawn = draw_map(axes, page, error, title, levels=range(-33, 34, 6), cmap=SIGNED, extend="both")
        axes.label_outer()
    figure.colorbar(drawn, ax=row, label="error, m", shrink=0.8, ticks=range(-30, 31, 15))
    return figure


PICTURES = {
    "field.png": field,
    "planar.png": planar,
    "filter.png": one_filter,
    "cutoffs.png": cutoffs,
    "normalisations.png": normalisations,
    "errors.png": errors,
}


def draw_all(page: SimpleNamespace, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, draw in PICTURES.items():
        figure = draw(page)
        figure.savefig(folder / name, dpi=90)
        pyplot.close(figure)
        with Image.open(folder / name) as image:  # a palette of 256 colours makes the file much smaller
            image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="tutorial", help="for the pictures")
    folder = parser.parse_args().folder
    if not Path("hgt.nc").exists():
        parser.error(f"{Path.cwd()} has no hgt.nc; download it there, as {PAGE} says")
    draw_all(run_page_until_saving(), folder)


if __name__ == "__main__":
    main()
