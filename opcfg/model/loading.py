"""The lines with which plain MXNet loads a tuned model the fast way."""

from collections.abc import Sequence

from opcfg.model.recipe import Recipe
from opcfg.model.study import Study


def loading_lines(
    study: Study, recipe: Recipe, inputs: list[str], paths: Sequence[str]
) -> list[str]:
    """Without the static flags, every call prepares the int8 weights anew."""
    flags = "static_alloc=True, static_shape=True" * recipe.flags["static_shape"]
    return [
        *["mx.npx.reset_np()"] * study.is_legacy,
        *["mx.set_np_shape(True)"] * study.network.needs_numpy_shapes,
        f"net = mx.gluon.SymbolBlock.imports({paths[0]!r}, {inputs!r}, {paths[1]!r})",
        f"net.hybridize({flags})",
    ]
