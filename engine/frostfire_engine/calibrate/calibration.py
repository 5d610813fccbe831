"""From a checkpoint to a calibrated store: profile, choose the widths, write, and check."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from frostfire_engine import prepared
from frostfire_engine.calibrate import promise, statistics, texts, widths
from frostfire_engine.calibrate.modes import TYPICAL_BITS, default_mode
from frostfire_engine.calibrate.prepare import write_store
from frostfire_engine.calibrate.profiler import profile
from frostfire_engine.calibrate.source import Source
from frostfire_engine.calibrate.statistics import Statistics
from frostfire_engine.checkpoints.folder import fingerprint
from frostfire_engine.checkpoints.pretrained import load_chat_format
from frostfire_engine.errors import first_line
from frostfire_engine.families.step import build_step
from frostfire_engine.prepared import Calibration
from frostfire_engine.progress import Notify, Report
from frostfire_engine.protocol import KL_PROMISE, Mode, ModelFiles, Options
from frostfire_engine.runtime import limits, placing
from frostfire_engine.runtime.chat_format import ChatFormat
from frostfire_engine.runtime.model import Model
from frostfire_engine.runtime.torch_card import torch_index
from frostfire_engine.store.store import Store

WORKING_BYTES = 1 << 30  # beside a layer and a half in float32


def calibrate(files: ModelFiles, options: Options, report: Report, notify: Notify) -> Calibration:
    checkpoint, home = Path(files.checkpoint), Path(files.prepared)
    report("Reading the model", 0, 0)
    source, chat, mark = Source(checkpoint), load_chat_format(checkpoint), fingerprint(checkpoint)
    model = source.architecture
    mode: Mode = options.mode or (
        _mode_of(options.bits)
        if options.bits
        else default_mode(model, limits.context_for(options, model.max_context), options)
    )
    folder = prepared.store_folder(home, mode, options.bits)
    counts = {name: float(rows * width) for name, (rows, width) in model.matrix_shapes().items()}
    layer_bytes = int(4 * sum(count for name, count in counts.items() if name.startswith("0.")))
    limits.check_memory(layer_bytes * 3 // 2 + WORKING_BYTES, "choose a smaller model", notify)
    prepared.drop_calibration(folder)
    if folder.exists():
        shutil.rmtree(folder)
    limits.check_disk(home, int(sum(counts.values()) * (options.bits or TYPICAL_BITS[mode]) / 8 + 2 * counts["head"]))
    if options.threads:
        torch.set_num_threads(options.threads)

    found = statistics.load(home, mark)
    if found is None:
        found = _profile(source, files, chat, _place(options, layer_bytes), report, notify)
        statistics.save(home, found, mark)
    write = partial(write_store, folder, source, found, report=report)
    measure = partial(measured_kl, folder, found, options, report)
    if options.bits or mode == "exact":
        write(bits := dict.fromkeys(counts, options.bits or 8))
        settled = promise.Settled(bits, 16, measure(16))
    else:
        sensitivity = {name: found.sensitivity(name) for name in counts}
        settled = promise.settle(KL_PROMISE[mode], sensitivity, model.weights_read(), write, measure)
    if mode in KL_PROMISE and settled.kl > KL_PROMISE[mode]:
        notify(f"These weights drift by {settled.kl:.3f}, more than the {KL_PROMISE[mode]} that '{mode}' promises.")
    chat.save(folder)
    calibration = Calibration(mode, settled.kl, widths.mean_bits(settled.bits, counts), settled.kv_bits, mark)
    prepared.save_calibration(folder, calibration)
    return calibration


def measured_kl(folder: Path, found: Statistics, options: Options, report: Report, kv_bits: int) -> float:
    """Through the prompt path, which rounds all that decoding does and the firing too."""
    store, ids, expected = Store(folder), found.arrays["check.ids"], found.expectations
    step = build_step(store, ids.shape[1], kv_bits)
    on_card = replace(options, gpu="off") if options.gpu == "emulated" else options
    model = Model(store, placing.open_executor(store, step, on_card, lambda _: None).executor, ids.shape[1])
    total, done = 0.0, 0
    try:
        for text in ids:
            for logits in model.score(text.tolist(), as_prompt=True):
                total += expected.total_kl(done, logits)
                report("Checking the quality", done := done + len(logits), ids.size)
    finally:
        model.close()
    return total / ids.size


def _mode_of(bits: int) -> Mode:
    return "exact" if bits == 8 else "balanced" if bits == 6 else "fast"


def _place(options: Options, layer_bytes: int) -> str:
    gpu = placing.choose_gpu(options, lambda _: None)
    fits = placing.budget_bytes(gpu, options.vram_gib) >= 2 * layer_bytes + WORKING_BYTES
    return f"cuda:{index}" if fits and (index := torch_index(gpu)) is not None else "cpu"


def _profile(
    source: Source, files: ModelFiles, chat: ChatFormat, place: str, report: Report, notify: Notify
) -> Statistics:
    model = source.architecture
    fit, check = (ids(chat, model.max_context) % model.vocabulary for ids in (texts.fit_ids, texts.check_ids))
    if place != "cpu":
        try:
            return profile(Source(Path(files.checkpoint), place), fit, check, Path(files.prepared), report)
        except RuntimeError as error:
            notify(f"The graphics card failed ({first_line(error)}), so calibration goes on with the CPU.")
        finally:
            torch.cuda.empty_cache()
    return profile(source, fit, check, Path(files.prepared), report)
