"""Runs scikit-learn's own k-means tests, from its installed package, on gpukm."""

import re
from xml.etree import ElementTree

from tests import ROOT
from tests.support.new_process import run_script

# The tests that may fail, each with its topic in the reference's table of differences.
DIFFERENCES = {
    "test_kmeans_verbose": "`verbose`",
    "test_minibatch_declared_convergence": "`verbose`",
    "test_score_max_iter": "`max_iter`",
    "test_warning_elkan_1_cluster": "Unused parameters",
    "test_kmeans_plusplus_wrong_params": "Unused parameters",
    "test_warning_n_init_precomputed_centers": "Warnings",
    "test_kmeans_warns_less_centers_than_unique_points": "Warnings",
}
PRIVATE_NAME = re.compile(r"AttributeError: '\w+' object has no attribute '_")


def test_each_failure_is_a_private_name_or_a_stated_difference(tmp_path):
    script = """
        import pytest, gpukm
        gpukm.patch_sklearn()
        modules = ["sklearn.cluster.tests.test_k_means", "sklearn.cluster.tests.test_bisect_k_means"]
        status = pytest.main(["--pyargs", *modules, *OPTIONS])
        from sklearn.cluster.tests import test_bisect_k_means, test_k_means
        assert test_bisect_k_means.BisectingKMeans is gpukm.BisectingKMeans
        assert status in (0, 1) and test_k_means.KMeans is gpukm.KMeans
    """
    options = ["--junitxml=report.xml", "--tb=line", "-p", "no:cacheprovider"]
    script = script.replace("OPTIONS", repr(options))
    run_script(script, tmp_path, PYTHONPATH=str(ROOT), GPUKM_KERNELS="off", PYTEST_ADDOPTS=None)

    cases = list(ElementTree.parse(tmp_path / "report.xml").iter("testcase"))
    unexplained = {
        case.get("name"): fault.get("message")
        for case in cases
        for fault in case
        if fault.tag in ("failure", "error")
        and case.get("name").partition("[")[0] not in DIFFERENCES
        and not PRIVATE_NAME.match(fault.get("message"))
    }
    assert not unexplained
    assert sum(len(case) == 0 for case in cases) > 200


def test_the_differences_are_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    table = reference.partition("## What differs from scikit-learn")[2].partition("\n## ")[0]
    assert not [topic for topic in DIFFERENCES.values() if f"\n| {topic} |" not in table]
