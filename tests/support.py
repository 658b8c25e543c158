"""Helpers for tests that run real MXNet."""

import os
import subprocess
import sys
from importlib.metadata import version

import opcfg
from opcfg.defects.register import REGISTER
from opcfg.runner.jobs import Job
from opcfg.runner.verdicts import Judge

RELEASE = version("mxnet")
IS_MXNET1 = RELEASE.startswith("1.")


def first_case(op):
    """The first case of an entry, which may be based on the catalog's."""
    return next(opcfg.builtin().extended(op).cases(op.name))


def verdict(worker, case, check="forward", known=False):
    """The result for a case, an entry's first case, or a catalog id."""
    if isinstance(case, opcfg.Op):
        case = first_case(case)
    elif isinstance(case, str):
        case = opcfg.builtin().case(case)
    (result,) = Judge(REGISTER if known else ()).results(worker, [Job(case, check)])
    return result


def symptoms(result):
    return {finding.symptom for finding in result.findings}


def python(*args, cwd=None, **env):
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | env)


def cli(*args, **options):
    return python("-m", "opcfg", *args, **options)
