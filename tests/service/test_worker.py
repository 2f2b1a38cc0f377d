"""What cannot be seen, or brought about, from outside a worker."""

import asyncio
import shutil

import pytest

from npga.errors import OverloadedError, UnavailableError
from npga_service.admission import Admission, Ticket
from npga_service.balance import Balancer
from npga_service.catalog import Catalog
from npga_service.inference import Inference
from npga_service.settings import Settings
from npga_service.worker import Worker


def test_only_the_most_recently_used_pinned_versions_stay_loaded(own_store):
    for version in (3, 4):
        shutil.copytree(own_store.root / "shapes/2", own_store.root / f"shapes/{version}")
    catalog = Catalog(Settings(models=own_store.root, pinned_models=2))
    asyncio.run(catalog.refresh())
    for version in (2, 3, 2, 4, 1):
        assert asyncio.run(catalog.get("shapes", version)).model.version == version
    assert list(catalog.pinned) == [("shapes", 2), ("shapes", 4)]


def test_a_worker_with_more_than_its_share_of_connections_closes_the_surplus(tmp_path):
    (tmp_path / "connections-1").write_bytes(bytes(2))
    balancer = Balancer(tmp_path)
    assert not any(balancer.should_close(connection) for connection in range(10))
    balancer.compare()
    assert [balancer.should_close(connection) for connection in range(10)].count(True) == 4
    (tmp_path / "connections-1").write_bytes(bytes(6))
    balancer.compare()
    assert not balancer.should_close(9)


def test_a_dead_inference_thread_fails_the_health_check(store):
    async def check():
        worker = Worker(Settings(models=store.root))
        worker.inference = Inference(worker.settings, worker.catalog)
        worker.check_health()
        worker.inference.close()
        with pytest.raises(UnavailableError):
            worker.check_health()

    asyncio.run(check())


def test_under_load_a_long_body_is_refused_before_it_is_read():
    admission = Admission(max_rows=1000, max_bytes=10**9)
    with Ticket(admission, long_body=True) as first:
        first.set_rows(400, 1)
        with pytest.raises(OverloadedError), Ticket(admission, long_body=True):
            pass
        with Ticket(admission):
            assert admission.rows == 416
    with Ticket(admission, long_body=True):
        assert admission.rows == 16


def test_large_requests_leave_room_for_small_ones_and_one_alone_always_fits():
    admission = Admission(max_rows=1000, max_bytes=10**9)
    with Ticket(admission) as alone:
        alone.set_rows(5000, 10**7)
    with Ticket(admission) as large:
        large.set_rows(740, 1)
        with Ticket(admission) as second:
            with pytest.raises(OverloadedError):
                second.set_rows(100, 1)
            second.set_rows(1, 1)
    assert (admission.rows, admission.bytes) == (0, 0)
