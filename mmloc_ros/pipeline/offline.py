"""Whole recordings through the same localizer and trainer that the nodes run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import MAX_GAP_S, Estimate
from mmloc_ros.core.measurements import Snapshot
from mmloc_ros.core.recording import Recording
from mmloc_ros.core.settings import Settings, check_names
from mmloc_ros.core.site import match_site_names
from mmloc_ros.pipeline import methods
from mmloc_ros.pipeline.assembler import assemble_snapshots
from mmloc_ros.pipeline.batch import batch_mapping
from mmloc_ros.pipeline.batch.smoothing import smooth_snapshots
from mmloc_ros.pipeline.batch.snapshot_localization import localize_snapshots
from mmloc_ros.pipeline.localizer import Localizer
from mmloc_ros.pipeline.model import Model, Samples, check_site_compatibility, match_model_names
from mmloc_ros.pipeline.output import log_findings
from mmloc_ros.pipeline.trainer import Trainer

type StepObserver = Callable[[Localizer, Snapshot], None]


def localize(
    recording: Recording,
    model: Model | None = None,
    settings: Settings | None = None,
    mode: str = "live",
    on_step: StepObserver | None = None,
) -> Iterator[Estimate]:
    """One estimate for each snapshot that gives a pose.

    `live` is causal, as the node would publish; `snapshot` treats each snapshot alone; `smooth`
    uses the whole recording. With no model, `live` maps, trains and hands over as it goes.
    Estimates beyond `settings.alert_limit_m` are included: see `Estimate.is_within_limit`.
    `live` calls `on_step` after each snapshot.
    """
    settings = settings or Settings()
    check_names([mode], ("live", "snapshot", "smooth"), "mode")
    with prefix_recording_errors(recording):
        snapshots = read_snapshots(recording, settings, model)
        site, mounts = recording.site, recording.mounts
        if mode == "snapshot":
            yield from localize_snapshots(snapshots, site, mounts, model, settings)
        elif mode == "smooth":
            yield from smooth_snapshots(snapshots, site, mounts, model, settings)
        else:
            yield from _localize_live(snapshots, recording, model, settings, on_step)


def train(
    recordings: Sequence[Recording], settings: Settings | None = None, labels: str = "jade"
) -> Model:
    """The map and the nets from one or more drives, labelled by JADE or by their ground truth."""
    settings = settings or Settings()
    check_names([labels], ("jade", "truth"), "labels")
    if settings.method in methods.GEOMETRIC_METHODS:
        raise InputError(f"{settings.method} needs no training, only a site with a floor plan")
    for recording in recordings[1:]:
        with prefix_recording_errors(recording):
            check_site_compatibility(recordings[0].site, recording.site)
    trainer = Trainer(settings)
    for number, recording in enumerate(recordings, start=1):
        with prefix_recording_errors(recording):
            first_site = recordings[0].site
            site = match_site_names(
                recording.site, first_site.access_points, first_site.photodiodes
            )
            samples = collect_samples(replace(recording, site=site), settings, labels)
            trainer.add(replace(samples, robot=f"{recording.name} ({number})"))
    model = trainer.train()
    if model is None:
        raise InputError("there is no recording to train on")
    if names := trainer.unmerged_robot_names:
        raise InputError(f"{names[0]} shares no area with the other recordings")
    methods.check_trained(model, settings.method)
    return model


def _localize_live(
    snapshots: Iterator[Snapshot],
    recording: Recording,
    model: Model | None,
    settings: Settings,
    on_step: StepObserver | None,
) -> Iterator[Estimate]:
    localizer = Localizer(recording.site, settings, recording.mounts, model)
    trainer = Trainer(settings) if model is None else None
    for snapshot in snapshots:
        if (estimate := localizer.step(snapshot, own_fixes=False).estimate) is not None:
            yield estimate
        if on_step is not None:
            on_step(localizer, snapshot)
        if trainer is not None and (samples := localizer.samples("robot")) is not None:
            trainer.add(samples)
            if (trained := trainer.train()) is not None:
                localizer.offer(trained)
    localizer.check_possible()
    log_findings(localizer.findings)


def collect_samples(
    recording: Recording, settings: Settings, labels: str, max_truth_gap_s: float = MAX_GAP_S
) -> Samples:
    """The map and the labelled samples of one drive. `labels` is as in `train`."""
    snapshots = read_snapshots(recording, settings, None)
    if labels == "truth":
        return batch_mapping.map_from_ground_truth(snapshots, recording, settings, max_truth_gap_s)
    first_snapshots = list(islice(snapshots, batch_mapping.CONFIG.inspected_count))
    snapshots = chain(first_snapshots, snapshots)
    if batch_mapping.supports_batch_initialization(first_snapshots, recording.site):
        return batch_mapping.map_from_labelled_paths(snapshots, recording, settings)
    localizer = Localizer(recording.site, replace(settings, method="auto"), recording.mounts)
    for snapshot in snapshots:
        localizer.step(snapshot, own_fixes=False)
    samples = localizer.finish_recording()
    localizer.check_possible()
    log_findings(localizer.findings)
    if samples.model.atlas is None and samples.optical is None:
        raise InputError(methods.NO_MAP_MESSAGE)
    return samples


def read_snapshots(
    recording: Recording, settings: Settings, model: Model | None
) -> Iterator[Snapshot]:
    """The snapshots that have a sensor of the method, with the model's or site's device names."""
    uses_mmwave = methods.uses_mmwave(settings.method)
    uses_optical = methods.uses_optical(settings.method)
    model, is_empty = model or Model(recording.site), True
    for snapshot in assemble_snapshots(recording.measurements):
        if (uses_mmwave and snapshot.reports) or (uses_optical and snapshot.cir):
            is_empty = False
            yield match_model_names(snapshot, model)
    if is_empty:
        kinds = {"spectra or paths": uses_mmwave, "CIRs": uses_optical}
        needed = " or ".join(kind for kind, is_used in kinds.items() if is_used)
        raise InputError(f"there are no usable {needed}, which the method {settings.method} needs")


@contextmanager
def prefix_recording_errors(recording: Recording) -> Iterator[None]:
    """Start the message of an InputError with the recording's name, unless it has that already."""
    try:
        yield
    except InputError as error:
        if str(error).startswith((f"{recording.name}/", f"{recording.name}:")):
            raise
        raise InputError(f"{recording.name}: {error}") from None
