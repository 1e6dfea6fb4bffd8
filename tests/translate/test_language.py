import re
from pathlib import Path


def test_tilelang_as_people_write_it(translate):
    suite = Path(__file__).with_name("gpu_suite.py").read_text()
    (translate.folder / "test_suite.py").write_text(suite)
    result = translate("", "-m", "pytest", "-q", "test_suite.py")
    assert result.status == 0, result.out
    assert int(re.search(r"(\d+) passed", result.out)[1]) >= suite.count("def test_")
    assert all(each["compared"] and each["compiler"] == "accepted" for each in result.kernels)
    # A reducer is a reduction, and not one update after another.
    sums = [each for each in result.kernels if each["function"] == "row_sums"]
    assert sums and not any(step["scalar_loops"] for each in sums for step in each["steps"])
