"""Defects on an array's way through a file or to another library."""

from opcfg.defects.effects import Computes, Raises
from opcfg.defects.record import EDGE, SERIOUS, V2, Defect
from opcfg.defects.register.frontend.shared import in_numpy_mode

DEFECTS = [
    Defect(
        "loading-ignores-case",
        "Two saved arrays whose names differ only in case, such as the parameters `w` and `W`, "
        "both come back with the values of one of them.",
        severity=EDGE,
        source="src/serialization/cnpy.cc: npz::load_arrays",
        operators="npx.savez gluon.Block.save_parameters",
        builds=(V2,),
        when=lambda names: len(set(names.lower().split())) == 1,
        effect=Computes(lambda b: (b, b)),
        workaround="Rename one. The file is right, and NumPy's `load` reads it rightly.",
        script=in_numpy_mode(
            """
            import tempfile
            with tempfile.NamedTemporaryFile() as file:
                mx.npx.savez(file.name, w=mnp.zeros(1), W=mnp.ones(1))
                loaded = mx.npx.load(file.name)
            close(loaded["W"] - loaded["w"], [1])
            """
        ),
    ),
    Defect(
        "dlpack-after-convolution",
        "A result that lies in oneDNN's own layout, as a convolution's does, cannot be handed to "
        "another library through DLPack. It raises.",
        severity=SERIOUS,
        source="src/ndarray/ndarray.cc: NDArray::ToDLPack",
        operators="npx.to_dlpack_for_read npx.to_dlpack_for_write np.from_dlpack nd.from_dlpack",
        when=lambda convolved: convolved,
        effect=Raises("can't generate TBlob for (oneDNN|MKLDNN) data"),
        workaround="Multiply it by 1 first.",
        script="blocked(ramp(2, 16, 2, 3)).to_dlpack_for_read()",
    ),
]
