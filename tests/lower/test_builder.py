import pytest

from tileops.lower.terms.nodes import ZERO, variable, workspace
from tileops.lower.tiles.nodes import Window
from tileops.lower.tiles.views import Views
from tileops.lower.vector.builder import Builder, Tiling, Unsuitable


def test_a_tiling_that_puts_two_loops_on_one_axis_is_unsuitable():
    with workspace():
        i, j, k = (variable(name, name, 8) for name in "ijk")
        builder = Builder(Tiling((), (4, 8)), Views(), {})
        with builder.bound({i: Window(ZERO, 1, 8), j: Window(ZERO, 0, 4), k: Window(ZERO, 1, 8)}):
            assert builder.shape([i, j]) == (4, 8)
            with pytest.raises(Unsuitable):
                builder.shape([i, k])
