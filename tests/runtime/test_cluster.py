import pytest

from npga.errors import InputError
from npga.runtime import cluster


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "auto"])
def test_a_ray_client_address_is_refused_with_the_way_out(monkeypatch, address):
    monkeypatch.setattr(cluster, "require_extra", lambda _: None)
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    with pytest.raises(InputError, match="ray job submit"):
        next(cluster.on_cluster(address, None, ()))
