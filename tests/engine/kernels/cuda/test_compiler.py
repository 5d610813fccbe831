import pytest
from cuda.bindings import nvrtc

from frostfire_engine.errors import GpuError
from frostfire_engine.kernels.cuda import compiler
from frostfire_engine.kernels.cuda.arguments import kernel_names, pack
from frostfire_engine.kernels.cuda.compiler import Target, cached_image, compile_image


@pytest.mark.parametrize("architecture", [61, 75, 86, 89, 120])
def test_compiles_to_machine_code(architecture):
    supported = nvrtc.nvrtcGetSupportedArchs()[1]
    if architecture > max(supported):
        pytest.skip("this NVRTC is older than the card")
    # CUDA 13 has dropped the GTX 10 series. The GTX 16 series takes the same path.
    image = compile_image(Target(max(architecture, min(supported)), tensor_cores=architecture >= 75))
    assert image.startswith(b"\x7fELF")
    assert [name for name in kernel_names() if f".text.{name}\0".encode() not in image] == []


def test_a_card_newer_than_the_compiler_gets_ptx_with_tensor_cores():
    ptx = compile_image(Target(990, tensor_cores=True))
    assert b"mma.sync.aligned.m16n8k32" in ptx and ptx.endswith(b"\0")


def test_a_card_without_int8_instructions_is_refused():
    with pytest.raises(GpuError, match="GTX 10 series card or newer"):
        compile_image(Target(52, tensor_cores=False))


def test_a_compiler_error_is_quoted(monkeypatch):
    monkeypatch.setattr(compiler, "_sources", lambda: {"kernels.cu": b"#warning never mind\n#error no such thing"})
    with pytest.raises(GpuError, match="no such thing"):
        compile_image(Target(86, tensor_cores=True))


def test_a_failure_with_an_empty_log_is_named(monkeypatch):
    monkeypatch.setattr(nvrtc, "nvrtcCompileProgram", lambda *_: (nvrtc.nvrtcResult.NVRTC_ERROR_OUT_OF_MEMORY,))
    with pytest.raises(GpuError, match="OUT_OF_MEMORY"):
        compile_image(Target(86, tensor_cores=True))
    assert bytes([32])[0] == 32


def test_a_missing_compiler_is_named(monkeypatch):
    def missing():
        raise RuntimeError("not found")

    monkeypatch.setattr(nvrtc, "nvrtcGetSupportedArchs", missing)
    with pytest.raises(GpuError, match="NVRTC, is not installed"):
        compile_image(Target(86, tensor_cores=True))


def test_an_image_is_compiled_once_unless_it_is_damaged_or_out_of_date(monkeypatch, tmp_path):
    images = (b"image %d" % number for number in range(9))
    monkeypatch.setattr(compiler, "compile_image", lambda target: next(images))
    target, folder = Target(86, tensor_cores=True), tmp_path / "模型"
    assert cached_image(target, folder) == cached_image(target, folder) == b"image 0"
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert cached_image(target, folder) == b"image 1"
    assert cached_image(Target(86, tensor_cores=False), folder) == b"image 2"
    monkeypatch.setattr(compiler, "_sources", lambda: {"kernels.cu": b"changed"})
    assert cached_image(target, folder) == b"image 3"
    assert cached_image(target, path) == b"image 4"  # a file, where a folder cannot be made


def test_a_misspelt_argument_is_refused():
    with pytest.raises(AttributeError):
        pack("Trip", positon=1)
