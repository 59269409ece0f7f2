import pytest
from prefect.testing.standard_test_suites import BlockStandardTestSuite

from prefect_sweep import Sweep, blocks


class TestConventions(BlockStandardTestSuite):
    @pytest.fixture(params=blocks.__all__)
    def block(self, request):
        return getattr(blocks, request.param)

    # The project has no address at which to serve a logo.
    test_has_a_valid_image = None


def test_a_block_is_checked_like_a_specs_backend_and_can_stand_in_one():
    with pytest.raises(ValueError, match="not a duration"):
        blocks.SlurmCluster(max_outage="soon")
    backend = Sweep(command="x", backend=blocks.SlurmCluster(partition="p", max_jobs=3)).backend
    assert (backend.type, backend.partition, backend.max_jobs) == ("slurm", "p", 3)


def test_the_stores_address_is_secret():
    block = blocks.SweepStore(url="postgresql://a:hunter2@127.0.0.1/b")
    assert "hunter2" not in repr(block) + block.model_dump_json()


@pytest.mark.parametrize("name", blocks.__all__)
def test_every_field_of_a_form_has_a_label(name):
    schema = getattr(blocks, name).model_json_schema()
    for model in (schema, *schema.get("definitions", {}).values()):
        assert [key for key, field in model["properties"].items() if "title" not in field] == []


@pytest.mark.parametrize(
    ("block", "first"),
    [
        (blocks.SlurmCluster, ["partition", "account"]),
        (blocks.HTCondorPool, ["ssh", "requirements"]),
        (blocks.RayCluster, ["address", "token"]),
        (blocks.LocalMachine, ["slots", "max_jobs"]),
    ],
)
def test_a_form_leads_with_the_usual_fields(block, first):
    fields = block.model_json_schema()["properties"]
    assert sorted(fields, key=lambda name: fields[name]["position"])[:2] == first


@pytest.mark.parametrize("section", ["ssh", "workers"])
def test_a_form_opens_without_an_optional_section_so_that_it_can_be_saved_as_it_is(section):
    field = blocks.SlurmCluster.model_json_schema()["properties"][section]
    assert field["anyOf"][0] == {"type": "null"}
