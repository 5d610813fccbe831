"""From a model's files to an engine, calibrating first where that is still to do."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from frostfire_engine import prepared, protocol
from frostfire_engine.channel import Job
from frostfire_engine.checkpoints.folder import chat_fingerprint, fingerprint, read_config, weight_files
from frostfire_engine.errors import NewerFormatError, UserError
from frostfire_engine.families.step import build_step
from frostfire_engine.families.support import objection
from frostfire_engine.kernels.cpu.device import CpuDevice
from frostfire_engine.prepared import Calibration
from frostfire_engine.protocol import MODES, ModelFiles, Options
from frostfire_engine.runtime import limits, placing
from frostfire_engine.runtime.chat_format import ChatFormat
from frostfire_engine.runtime.drafting import Drafter
from frostfire_engine.runtime.engine import Engine
from frostfire_engine.runtime.executor import SingleDevice
from frostfire_engine.runtime.model import Model
from frostfire_engine.runtime.native_engine import NativeEngine
from frostfire_engine.store.store import Store

SMALLER = "choose a faster mode, a shorter context or a smaller model"


def calibrate(files: ModelFiles, options: Options, job: Job) -> protocol.Calibrated:
    start = time.perf_counter()
    _check(options)
    if options.engine == "transformers":
        raise UserError("The transformers engine has nothing to calibrate: load the model as it is.")
    if lacking := _objection(files):
        raise UserError(f"Frostfire has no fast path for {lacking}, so there is nothing to calibrate: just load it.")
    folder, calibration = _ready(files, options, job, verify=True)
    store = Store(folder)
    step = build_step(store, limits.context_for(options, store.architecture.max_context), calibration.kv_bits)
    placement = placing.place(store, step, options)
    facts = calibration.mode, calibration.kl, calibration.bits_per_weight, placement.hot_neurons, placement.cold_neurons
    return protocol.Calibrated(job.request_id, *facts, time.perf_counter() - start)


def load(files: ModelFiles, options: Options, job: Job) -> tuple[Engine, protocol.Loaded]:
    _check(options)
    job.report("Loading the model", 0, 0)
    if options.engine == "frostfire" and not (lacking := _objection(files)):
        return _load_native(files, options, job)
    if options.engine == "frostfire":
        job.notify(f"Frostfire has no fast path for {lacking}, so this model runs on the slower transformers engine.")
    return _load_through_transformers(Path(files.checkpoint), options, job)


def _check(options: Options) -> None:
    limits.check_options(options)
    placing.budget_bytes(placing.choose_gpu(options, lambda _: None), options.vram_gib)


def _objection(files: ModelFiles) -> str | None:
    return objection(read_config(Path(files.checkpoint)))


def _ready(files: ModelFiles, options: Options, job: Job, verify: bool = False) -> tuple[Path, Calibration]:
    """With no mode named, the most exact one that is already there. `verify` has a damaged store written again."""
    home, mark = Path(files.prepared), fingerprint(Path(files.checkpoint))
    for folder in _candidates(home, options):
        try:
            calibration = prepared.load_calibration(folder)
            if verify:
                job.report("Checking the prepared model", 0, 0)
                _verify(folder)
            if calibration.source == mark:
                return folder, calibration
            options = replace(options, mode=calibration.mode)
        except UserError as error:
            if not verify or isinstance(error, NewerFormatError):
                raise
        break
    from frostfire_engine.calibrate.process import calibrate_apart

    folder = prepared.store_folder(home, calibrate_apart(files, options, job), options.bits)
    return folder, prepared.load_calibration(folder)


def _candidates(home: Path, options: Options) -> Iterator[Path]:
    folders = (prepared.store_folder(home, mode, options.bits) for mode in ([options.mode] if options.mode else MODES))
    return filter(prepared.is_calibrated, folders)


def _verify(folder: Path) -> None:
    store = Store(folder)
    build_step(store, limits.SHORTEST_CONTEXT)
    ChatFormat.load(folder)
    if not store.is_intact():
        raise store.damaged()


def _chat_format(checkpoint: Path, folder: Path) -> ChatFormat:
    """The prepared copy, which is made again when the user has edited the template or the tokenizer."""
    chat = ChatFormat.load(folder)
    if chat.conventions.source != chat_fingerprint(checkpoint):
        from frostfire_engine.checkpoints.pretrained import load_chat_format

        chat = load_chat_format(checkpoint)
        chat.save(folder)
    return chat


def _load_native(files: ModelFiles, options: Options, job: Job) -> tuple[Engine, protocol.Loaded]:
    folder, calibration = _ready(files, options, job)
    store, chat = Store(folder), _chat_format(Path(files.checkpoint), folder)
    context = limits.context_for(options, store.architecture.max_context)
    resident, _ = placing.cpu_weight_bytes(store.architecture, calibration.bits_per_weight, context, options)
    limits.check_memory(resident, SMALLER, job.notify)
    step = build_step(store, context, calibration.kv_bits)
    with ExitStack() as on_failure:
        small = _draft_model(options, store, chat, context, job)
        if small:
            on_failure.callback(small.close)
        job.report("Loading the model", 0, 0)
        placed = placing.open_executor(store, step, options, job.notify)
        on_failure.callback(placed.executor.close)
        model = Model(store, placed.executor, context)
        on_failure.pop_all()
    engine = NativeEngine(model, chat, sum(cache.position_bytes for cache in step.caches), Drafter(small))
    return engine, protocol.Loaded(
        job.request_id,
        "frostfire",
        calibration.mode,
        calibration.kl,
        context,
        placed.gpu_name,
        placed.emulated,
        placed.hot_neurons,
        placed.cold_neurons,
        engine.vram_bytes,
        limits.resident_bytes(),
    )


def _draft_model(options: Options, large: Store, chat: ChatFormat, context: int, job: Job) -> Model | None:
    files = options.draft_model
    if files is None or not options.drafting:
        return None
    if lacking := _objection(files):
        raise UserError(f"Frostfire has no fast path for {lacking}: choose another draft model.")
    folder, calibration = _ready(files, Options(gpu="off", threads=options.threads), job)
    store = Store(folder)
    same_size = store.architecture.vocabulary == large.architecture.vocabulary
    if not same_size or ChatFormat.load(folder).tokenizer.get_vocab(False) != chat.tokenizer.get_vocab(False):
        raise UserError(f"{files.name} has another vocabulary: choose a draft model of the same series.")
    context = min(context, store.architecture.max_context)
    step = build_step(store, context, calibration.kv_bits)
    return Model(store, SingleDevice(step, CpuDevice(placing.CPU_CAPACITY, options.threads)), context)


def _load_through_transformers(folder: Path, options: Options, job: Job) -> tuple[Engine, protocol.Loaded]:
    gpu = placing.choose_gpu(options, job.notify)
    budget = placing.budget_bytes(gpu, options.vram_gib)
    size = sum(path.stat().st_size for path in weight_files(folder))
    limits.check_memory(size // 2 - budget, "choose a smaller model", job.notify)
    from frostfire_engine.runtime.transformers_engine import TransformersEngine

    job.check()
    engine = TransformersEngine(folder, options, gpu, budget)
    name = gpu.name if gpu and engine.uses_card else None
    memory = engine.vram_bytes, limits.resident_bytes()
    return engine, protocol.Loaded(
        job.request_id, "transformers", None, None, engine.context, name, False, 0, 0, *memory
    )
