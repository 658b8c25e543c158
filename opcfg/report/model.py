"""What observing a model found, as text."""

from collections.abc import Iterator, Mapping
from typing import Any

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
