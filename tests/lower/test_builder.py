import pytest

from tileops.lower.targets.npuir.instructions import legalised
from tileops.lower.terms.nodes import INDEX, ZERO, Cast, variable, workspace
from tileops.lower.tiles.nodes import Assign, Element, Map, Tile, Window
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


@pytest.mark.parametrize(("length", "kind"), [(1, Assign), (8, Map)])
def test_an_element_is_broadcast_only_to_a_tile_with_an_axis_to_repeat(length, kind):
    with workspace():
        index = Cast(Element(Tile("lengths", (1,), "int32"), (ZERO,), "int32"), INDEX)
        [legal] = legalised(
            [Map(Tile("number", (length,), "int32"), Cast(index, "int32"))], "double"
        )
    assert type(legal) is kind
