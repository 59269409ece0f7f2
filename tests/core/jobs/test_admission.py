from prefect_sweep.core.jobs.admission import Load, Site, admit
from prefect_sweep.core.jobs.request import Request


def test_local_jobs_fit_the_cores_in_order():
    site, small, large = Site("here", 10, cores=4), Request(), Request(cpus=3)
    assert len(admit([small, large, small], [], site, None)) == 2
    assert admit([large, small], [Load(Request(cpus=2))], site, None) == []
    assert len(admit([Request(cpus=64), small], [], site, None)) == 1
    assert len(admit([large] * 9, [], site, 5)) == 5
