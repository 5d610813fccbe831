"""Finding a model's prepared weights, and having a child process make whatever is still missing."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from frostfire_engine import prepared, protocol
from frostfire_engine.calibrate.process import apart
from frostfire_engine.channel import Job
from frostfire_engine.checkpoints.folder import fingerprint, weight_files
from frostfire_engine.errors import NewerFormatError, UserError
from frostfire_engine.families.step import build_step
from frostfire_engine.prepared import Calibration
from frostfire_engine.protocol import MODES, Mode, ModelFiles, Options
from frostfire_engine.runtime import limits
from frostfire_engine.runtime.chat_format import ChatFormat
from frostfire_engine.runtime.skipping import SKETCH_FOLDER, has_sketch
from frostfire_engine.store.store import Store


@dataclass(frozen=True)
class Ready:
    folder: Path
    calibration: Calibration
    mode: Mode  # that of the calibration, unless a pinned width serves another
    is_first: bool


def to_chat(files: ModelFiles, options: Options, job: Job) -> Ready:
    """The calibrated store if there is one, or else first weights."""
    found, options = _find(files, options)
    return found or _make(protocol.Load(job.request_id, files, options), job)


def calibrated(request: protocol.Calibrate, job: Job, verify: bool) -> Ready:
    """`verify` has a damaged store written again, and one that lacks the profile that is asked for."""
    files, options = request.model, request.options
    if verify:
        job.report("Checking the prepared model", 0, 0)
    found, options = _find(files, options, mend=verify)
    if found and not found.is_first:
        calibration = found.calibration
        if not verify or (calibration.weights_kl is not None and (calibration.with_chats or not request.own_texts)):
            return found
    return _make(replace(request, options=replace(options, mode=found.mode) if found else options), job)


def existing(files: ModelFiles, options: Options) -> Ready | None:
    return _find(files, options)[0]


def _make(request: protocol.Load | protocol.Calibrate, job: Job) -> Ready:
    home, options = Path(request.model.prepared), request.options
    weight_files(Path(request.model.checkpoint))  # says what is missing before the child imports torch
    outcome = apart(request, home, job)
    assert isinstance(outcome, protocol.Calibrated)
    folder, is_first = prepared.store_folder(home, outcome.mode, options.bits), isinstance(request, protocol.Load)
    folder = prepared.first_folder(folder) if is_first else folder
    return Ready(folder, prepared.load_calibration(folder), options.mode or outcome.mode, is_first)


def _find(files: ModelFiles, options: Options, mend: bool = False) -> tuple[Ready | None, Options]:
    """With no mode named, the most exact one that is there. If that is stale or damaged, the options name its mode."""
    home, named = Path(files.prepared), options.mode
    stores = {prepared.store_folder(home, mode, options.bits): mode for mode in MODES if options.mode in (None, mode)}
    firsts = {prepared.first_folder(folder): mode for folder, mode in stores.items()}
    for folder, mode in (stores | firsts).items():
        if not prepared.is_calibrated(folder) or not (options.bits or options.mode in (None, mode)):
            continue
        try:
            calibration = prepared.load_calibration(folder)
            options = replace(options, mode=options.mode or calibration.mode)
            if mend:
                _verify(folder)
        except UserError as error:
            if not mend or isinstance(error, NewerFormatError):
                raise
            prepared.drop_calibration(folder)
            continue
        if (folder in firsts or calibration.serves(named)) and calibration.source == fingerprint(
            Path(files.checkpoint)
        ):
            return Ready(folder, calibration, options.mode or mode, folder in firsts), options
    return None, options


def _verify(folder: Path) -> None:
    store = Store(folder)
    build_step(store, limits.SHORTEST_CONTEXT)
    ChatFormat.load(folder)
    if not store.is_intact():
        raise store.damaged()
    if has_sketch(store) and not _is_intact(folder / SKETCH_FOLDER):
        shutil.rmtree(folder / SKETCH_FOLDER)


def _is_intact(folder: Path) -> bool:
    try:
        return Store(folder).is_intact()
    except UserError:
        return False
