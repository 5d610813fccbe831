import pytest

from tests.app.server.served import serving_stand_ins


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving_stand_ins(tmp_path_factory.mktemp("served"), "--allow-origin", "https://Chat.example:443/") as served:
        yield served
