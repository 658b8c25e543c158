"""What observing, sweeping and tuning a model found, as text."""

from collections.abc import Iterator, Mapping
from typing import Any

SATURATION = (
    "This CPU has no VNNI, so its int8 sums can overflow. A CPU with VNNI may score higher."
)
_SHOWN = 20
Found = Mapping[str, Any]


def outlier_text(outlier: Found) -> str:
    place = f"sample {outlier['sample']} of {outlier['input']} (counted from 0)"
    size = f"{outlier['peak']:.4g}, {outlier['ratio']:.0f} times the usual peak"
    return f"Outlier: {place} reaches {size}."


def observe_lines(found: Found) -> Iterator[str]:
    width = max((len(layer["name"]) for layer in found["layers"]), default=0) + 2
    titles = ("minimum", "maximum", "batch/all", "max/97.5%", " noise gain")
    yield f"{'input of':<{width}}" + "".join(f"{title:>11}" for title in titles)
    for layer in found["layers"]:
        figures = (
            layer[key] for key in ("minimum", "maximum", "batch_to_epoch_ratio", "outlier_ratio")
        )
        yield (
            f"{layer['name']:<{width}}"
            + "".join(f"{x:>11.3g}" for x in figures)
            + f"{layer['amplification']:>11.3g}"
        )
        yield from (f"  {advice['kind']}: {advice['message']}" for advice in layer["advice"])
    yield from map(outlier_text, found["outlier_samples"][:_SHOWN])


def setting_text(row: Found) -> str:
    width = f"{row['mantissa_bits']}-bit" * (row["mantissa_bits"] != 23)
    return " ".join(filter(None, [row["dtype"], row["calibrator"], row["granularity"], width]))


def _decibels(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def search_lines(found: Found) -> Iterator[str]:
    scored = found["float32"]["scored_by"]
    costs = f"{'ms':>8}{'/float':>8}{'KiB':>9}"
    yield f"  {'setting':<40}{scored:>10}{'SQNR dB':>9}{costs}{'in int8':>9}"
    for row in found["rows"]:
        start = f"{'*' if row['is_best'] else ' '} {setting_text(row):<40}"
        if row["status"] != "ok":
            yield f"{start}{row['status']}: {row['message'][:120]}"
            continue
        ratio = f"{row['latency_ratio']:.2f}" if "latency_ratio" in row else "-"
        cost = f"{row['latency_ms']:>8.2f}{ratio:>8}{row['size_bytes'] / 1024:>9,.0f}"
        yield f"{start}{row['score']:>10.4f}{row['sqnr_db']:>9.1f}{cost}{row['int8_share']:>9.0%}"
    for row in (row for row in found["rows"] if row["is_best"] and row["layers"]):
        width = max(len(layer["name"]) for layer in row["layers"]) + 2
        yield "\nSQNR in dB with the best setting (*):"
        yield f"  {'layer':<{width}}{'local':>8}{'accumulated':>13}"
        for layer in row["layers"]:
            local, total = (
                _decibels(layer[f"{kind}_sqnr_db"]) for kind in ("local", "accumulated")
            )
            yield f"  {layer['name']:<{width}}{local:>8}{total:>13}" + "  float32" * (
                not layer["in_int8"]
            )
    if found["cpu_saturates"]:
        yield f"\n{SATURATION}"
    yield f"\n{search_verdict(found)}"
    if found.get("files"):
        yield f"Wrote {', '.join(found['files'])}"


def search_verdict(found: Found) -> str:
    baseline = found["float32"]
    against = f"{baseline['score']:.4f} in float32"
    best = next((row for row in found["rows"] if row["is_best"]), None)
    if found.get("met") is False:
        target = f"the {baseline['scored_by']} within {found['max_drop']:g} of {against}"
        return f"No setting keeps {target}, so no model was written."
    if best is None:
        return "No int8 setting gave a result."
    left = f", with {', '.join(best['in_float'])} left in float32" if best["in_float"] else ""
    if ignored := best["ignored_samples"]:
        left += f", calibrated without {len(ignored)} outlying sample{'s' * (len(ignored) > 1)}"
    score = f"{baseline['scored_by']} {best['score']:.4f}, against {against}"
    return f"Best: {setting_text(best)}{left}: {score}."
