from threading import Thread

import pytest

from frostfire_app.state import transfer
from frostfire_app.state.home import home
from frostfire_app.state.library import Library
from tests.app.stub_hub import StubHub


@pytest.fixture
def library():
    return Library(home())


@pytest.fixture
def stub_hub(monkeypatch):
    """Stands in for the Hub, as a mirror would."""
    with StubHub() as hub:
        Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", hub.address)
        monkeypatch.setenv("HF_TOKEN", "hf_wrong")  # never the user's own
        monkeypatch.setattr(transfer, "RETRY_PAUSES_SECONDS", (0, 0))
        yield hub
        hub.shutdown()
