from tests.engine.runtime.split.conftest import backend, fake  # noqa: F401
