from tests.engine.kernels.cuda.fixtures import fake  # noqa: F401
