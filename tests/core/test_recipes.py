"""How a point's recipe is stored."""

import pytest

from prefect_sweep.core.points.expansion import Recipe


@pytest.mark.parametrize("fields", [{}, {"manifest": {}}, {"warmup": 2, "links": {"a": "/b"}}])
def test_a_recipe_is_stored_without_its_empty_fields_and_read_back_the_same(fields):
    recipe = Recipe([], None, "true", None, {}, None, [], {}, **fields)
    assert "timing_files" not in recipe.encode()
    assert Recipe.decode(recipe.encode()) == recipe
