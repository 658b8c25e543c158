import json
import textwrap

from support import cli, python

from opcfg.checks.faults import FAULTS

WITHOUT_OPCFG = "import sys; sys.modules['opcfg'] = None\n"


def test_the_script_shows_the_fault_without_opcfg():
    printed = cli("repro", "take/illegal=nothing-to-take", "--check", "errors")
    assert printed.returncode == 0, printed.stderr
    ran = python("-c", WITHOUT_OPCFG + printed.stdout)
    assert ran.returncode != 0
    assert "Segmentation fault" in ran.stderr + ran.stdout


def test_the_script_of_a_custom_operator_holds_its_setup(tmp_path):
    (tmp_path / "c.py").write_text(
        textwrap.dedent("""
        import numpy as np
        from opcfg import Op, normal

        POWER = 3

        def power(x):
            return np.power(x.asnumpy(), POWER)

        def register(mx):
            class Square(mx.operator.CustomOp):
                def forward(self, is_train, req, in_data, out_data, aux):
                    self.assign(out_data[0], req[0], power(in_data[0]))

            @mx.operator.register("square")
            class Properties(mx.operator.CustomOpProp):
                def create_operator(self, ctx, shapes, dtypes):
                    return Square()

        args = {"data": (normal(3, 5),), "op_type": "square"}
        mine = Op("mine", operator="Custom", setup=register, args=args,
                  reference=lambda data: data[0] ** 2)
        """)
    )
    printed = cli("repro", "mine/base", "--check", "forward", "--config", tmp_path / "c.py")
    assert printed.returncode == 0, printed.stderr
    assert "AssertionError" in python("-c", WITHOUT_OPCFG + printed.stdout).stderr
    mended = python("-c", WITHOUT_OPCFG + printed.stdout.replace("POWER = 3", "POWER = 2"))
    assert mended.returncode == 0, mended.stderr


def test_a_hang_shrinks_within_the_budget(tmp_path):
    (tmp_path / "c.py").write_text(
        "from opcfg import Op, uniform\n"
        "args = {'alpha': uniform(6, low=-2, high=-1, role='fixed'), 'beta': uniform(6, low=1, "
        "high=2)}\n"
        "hang = Op('hang', operator='_sample_gamma', args=args, reference=lambda alpha: alpha)"
    )
    limits = ["--check", "forward", "--timeout", 1, "--budget", 3]
    script = cli("repro", "hang/base", "--config", tmp_path / "c.py", *limits).stdout
    assert "no result after 1 s" in script
    assert "(1,))" in script


def test_the_audit_catches_every_kind_of_fault(tmp_path):
    ran = cli(
        "audit",
        "dot/*",
        "slice/*",
        "conv+clip",
        "_random_normal",
        "--json",
        tmp_path / "audit.json",
    )
    audit = json.loads((tmp_path / "audit.json").read_text())
    assert ran.returncode == 0
    assert set(audit["faults"]) == set(FAULTS)
    assert audit["caught"] >= 0.99 * audit["injected"] > 1000


def test_a_coarse_output_does_not_widen_the_bound_of_a_float32_buffer():
    ran = cli("audit", "one_hot/type/dtype=bfloat16", "--fault", "gradient scaled")
    assert (ran.returncode, "MISSED" in ran.stdout) == (0, False)


def test_the_audit_names_an_entry_without_teeth(tmp_path):
    (tmp_path / "c.py").write_text(
        "from opcfg import Op, tolerance\n"
        "lax = Op('lax', based_on='exp', accuracy=tolerance(rtol=0.1, reason='none'))"
    )
    ran = cli("audit", "lax/matrix", "--config", tmp_path / "c.py")
    assert ran.returncode == 1
    assert "MISSED lax/matrix (forward): mantissa cut" in ran.stdout


def test_error_grows_as_mantissa_bits_go(tmp_path):
    cli("mantissa", "Convolution/deep", "--json", tmp_path / "loss.json")
    losses = json.loads((tmp_path / "loss.json").read_text())["losses"]
    for rounded in ("input", "weights", "both"):
        errors = {loss["bits"]: loss["error"] for loss in losses if loss["rounded"] == rounded}
        assert errors[23] < 1e-6
        assert all(2.0**-bits / 30 < errors[bits] < 2.0**-bits for bits in (15, 10, 7, 3))
