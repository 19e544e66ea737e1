import pytest

from tests import servers


def test_a_port_is_given_out_once_though_nothing_listens_on_it(monkeypatch):
    monkeypatch.setattr(servers, "PORTS", [servers.free_port()])
    with pytest.raises(RuntimeError, match="no free port"):
        servers.free_port()
