from types import SimpleNamespace

import numpy as np
import pytest
from extension import compiled, entry
from support import IS_MXNET1, first_case, verdict

from opcfg import OpcfgError
from opcfg.backend.arrays import to_mxnet
from opcfg.backend.racing import worst_outputs
from opcfg.checks.table import checks_for
from opcfg.graph.program import Call
from opcfg.graph.threads import PARALLEL, Threading, choosing

pytestmark = pytest.mark.xdist_group("threads")

SOURCE = """
#include <omp.h>
#include <unistd.h>

KERNEL(dropping) {  // Only long arrays are split, and the remainder belongs to no thread.
  float *x = in->at(0).data<float>(), *y = out->at(0).data<float>();
  long size = in->at(0).size();
  #pragma omp parallel if (size > 10000)
  {
    long share = size / omp_get_num_threads(), start = share * omp_get_thread_num();
    for (long i = start; i < start + share; i++) y[i] = 2 * x[i];
  }
  return MX_SUCCESS;
}
UNARY(planted_dropping).setForward(dropping, "cpu");

KERNEL(racing) {  // Threads share a variable, which matters in the fifth call of a process alone.
  static int calls = 0;
  float *x = in->at(0).data<float>(), *y = out->at(0).data<float>();
  volatile float shared;
  long size = in->at(0).size(), is_unlucky = ++calls == 5;
  #pragma omp parallel if (is_unlucky)
  {
    shared = omp_get_thread_num();
    #pragma omp barrier
    float factor = shared == omp_get_thread_num() ? 2 : 0;
    #pragma omp for
    for (long i = 0; i < size; i++) y[i] = factor * x[i];
  }
  return MX_SUCCESS;
}
UNARY(planted_racing).setForward(racing, "cpu");
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    library = compiled(SOURCE, tmp_path_factory.mktemp("threads"), "-fopenmp")
    return lambda name: first_case(entry(name, library, lambda x: 2 * x, differentiable=False))


@pytest.mark.parametrize("name", ["planted_dropping", "planted_racing"])
def test_a_planted_fault_passes_on_one_thread_and_fails_on_two(worker, planted, name):
    case = planted(name)
    assert {verdict(worker, case, check).status for check in checks_for(case)} == {"passed"}
    with choosing(PARALLEL):
        assert "threads" in checks_for(case)
        assert verdict(worker, case, "threads").status == "failed"


@pytest.mark.parametrize("case_id", ["Convolution/image/num_filter=17", "take/illegal=axis"])
def test_results_and_errors_are_the_same_on_the_threaded_engine(worker, case_id):
    check = "errors" if "illegal" in case_id else "gradient"
    with choosing(PARALLEL):
        assert verdict(worker, case_id, check).status == "passed"


def kernel_threads():
    import os

    import mxnet as mx

    (mx.nd.ones(3) * 2).wait_to_read()
    return len(os.listdir("/proc/self/task"))


def test_mxnets_own_kernels_get_the_threads(worker):
    with choosing(Threading(3)):
        assert worker.value_of(kernel_threads) == 3
    assert worker.value_of(kernel_threads) == 1


def test_bad_settings_are_refused():
    for threads, engine in ((0, "naive"), (2, "fast")):
        with pytest.raises(OpcfgError, match=r"threads is from 1|the engine is naive or threaded"):
            Threading(threads, engine)


def test_a_sparse_result_raises_no_alarm_on_several_threads(worker):
    assert verdict(worker, "broadcast_mul.sparse/rhs=19", "threads").status == "passed"


@pytest.mark.parametrize("case_id", ["_npi_kron/matrices", "RNN.lstm/base"])
def test_inputs_grow_only_as_far_as_the_reference_can_follow(worker, case_id):
    due = "unsupported" if IS_MXNET1 and "kron" in case_id else "passed"
    assert verdict(worker, case_id, "threads").status == due


def test_a_wrong_first_call_is_judged_although_the_later_ones_are_right(worker):
    def worst():
        results = iter([[np.float32([9])], *[[np.float32([1])]] * 3])
        model = SimpleNamespace(
            run=lambda data: next(results),
            arrays=dict,
            call=lambda arrays: list(map(to_mxnet, next(results))),
        )
        return worst_outputs([model], {}, Call(rounds=3), numpy_shapes=False)

    assert worker.value_of(worst) == [9]
