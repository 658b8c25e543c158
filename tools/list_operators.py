"""Rewrites opcfg/spec/operators.tsv, the operator names that a registry accepts.

Usage: python tools/list_operators.py PYTHON_WITH_MXNET_2 PYTHON_WITH_MXNET_1

The column that marks oneDNN kernels comes from MXNet's source, so it is kept as it stands.
"""

import json
import subprocess
import sys
from pathlib import Path

TABLE = Path(__file__).parent.parent / "opcfg" / "spec" / "operators.tsv"
ASK = """
import json
from opcfg.backend import signatures
names = [name for name in signatures.registered_names() if "backward" not in name.lower()]
print(json.dumps({name: signatures.signature(name).name for name in names}))
"""


def real_names(python: str) -> dict[str, str]:
    answer = subprocess.run([python, "-c", ASK], check=True, capture_output=True, text=True)
    names: dict[str, str] = json.loads(answer.stdout)
    return names


def main(python2: str, python1: str) -> None:
    names = real_names(python2)
    for name, real in real_names(python1).items():
        renamed = real.replace("_np_", "_npi_").replace("mkldnn", "onednn")
        names.setdefault(name, names.get(real) or names.get(renamed) or real)
    onednn = dict(line.split("\t")[:2] for line in TABLE.read_text().splitlines())
    lines = ["operator\tonednn\taliases"]
    for operator in sorted(set(names.values())):
        aliases = sorted(name for name, real in names.items() if real == operator != name)
        lines.append(f"{operator}\t{onednn.get(operator, 'no')}\t{' '.join(aliases)}")
    TABLE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
