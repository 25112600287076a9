"""The optical model and its training."""

from dataclasses import dataclass, replace

import numpy as np

from mmloc_ros.channel.optical import OpticalRoom
from mmloc_ros.channel.optical_pulse import compute_dc_strength_a
from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.site import Site
from mmloc_ros.optical.calibration import OpticalCalibration
from mmloc_ros.optical.calibration_fit import fit_calibration, refine_labels
from mmloc_ros.optical.nets import OpticalNet, train_optical_net
from mmloc_ros.optical.noise import OpticalNoiseModel, get_illuminated_channel_mask
from mmloc_ros.optical.response import CirModel
from mmloc_ros.optical.response_table import ResponseTable, get_response_table
from mmloc_ros.optical.samples import OpticalSamples, reorder_channels
from mmloc_ros.optical.trilateration import RangingModel, fit_ranging

__all__ = ["OpticalModel", "OpticalSamples", "train_optical_model"]

OPTICAL_METHODS = ("optical-net", "optical-ml", "rss-net", "trilateration")


@dataclass(frozen=True)
class OpticalModel:
    """The estimators' parameters for CIRs of `photodiodes` at `delay_s` (S,). Any may be None.

    `multipath_calibration` is set only if the channel model explained the training samples, and
    `leading_edge_calibration` only if their leading edges did.
    """

    photodiodes: tuple[str, ...]
    delay_s: Floats
    multipath_calibration: OpticalCalibration | None = None
    leading_edge_calibration: OpticalCalibration | None = None
    cir_net: OpticalNet | None = None
    rss_net: OpticalNet | None = None
    ranging: RangingModel | None = None

    def __post_init__(self) -> None:
        photodiode_count = len(self.photodiodes)
        per_photodiode: list[Floats] = []
        for calibration in filter(
            None, (self.multipath_calibration, self.leading_edge_calibration)
        ):
            per_photodiode += [
                calibration.log_gain,
                calibration.time_offset_s,
                calibration.cosine_exponent_offset,
            ]
            if calibration.noise_std_a is not None:
                per_photodiode.append(calibration.noise_std_a)
            if (
                calibration.covariance_sqrt.ndim != 2
                or len(calibration.covariance_sqrt)
                != len(calibration.reflectivity) + 3 * photodiode_count
            ):
                raise ValueError("an optical calibration's covariance has the wrong shape")
        for net in filter(None, (self.cir_net, self.rss_net)):
            per_photodiode.append(net.photodiode_mask.astype(float))
            input_count = int(net.photodiode_mask.sum()) * (
                1 if net.source == "rss-net" else len(self.delay_s)
            )
            shapes = (
                net.reconstruction_weights.shape,
                net.kernel_centres.shape,
                net.net.layer_sizes[0],
                net.net.layer_sizes[-1],
            )
            if shapes != (
                (len(net.error_variance), input_count),
                (len(net.error_variance), 2),
                input_count,
                2,
            ):
                raise ValueError("an optical net's shapes do not match its photodiodes and delays")
        if self.ranging is not None:
            per_photodiode += [
                self.ranging.nadir_current_a,
                self.ranging.cosine_exponent,
                self.ranging.noise_std_a,
            ]
        if any(
            values.shape != (photodiode_count,) or not np.isfinite(values).all()
            for values in per_photodiode
        ):
            raise ValueError("the optical model lacks a finite value for each photodiode")


def get_response_tables(
    site: Site, method: str
) -> tuple[ResponseTable | None, ResponseTable | None]:
    """Return the multipath and the direct-path tables; None if unused or the site is too large."""
    if not site.photodiodes or method in ("rss-net", "trilateration"):
        return None, None
    OpticalRoom(
        site
    )  # An invalid geometry raises for every method; a too large one is handled below.
    try:
        return get_response_table(site), get_response_table(
            replace(site, outline=None, obstacles=())
        )
    except InputError:
        if method == "optical-ml":
            raise
        return None, None


def train_optical_model(
    site: Site, samples: OpticalSamples, rng: np.random.Generator, method: str = "auto"
) -> OpticalModel:
    """Calibrate the channel model, refine the labels with it, and train the nets on those.

    The method `auto` trains every component that the samples allow, and any other only its own.
    Nets train long on exact labels, and briefly on a localizer's, which are updated continually.
    """
    names = tuple(site.photodiodes) or samples.photodiodes
    current_a = reorder_channels(samples.current_a, samples.photodiodes, names).astype(float)
    samples = replace(samples, photodiodes=names, current_a=current_a)
    model = OpticalModel(names, samples.delay_s)
    has_exact_labels = bool(samples.has_exact_label.sum() > samples.has_label.sum() / 2)

    # A net on exact labels needs no channel model to refine them.
    is_net_only = has_exact_labels and method == "optical-net"
    multipath_table, direct_table = (
        (None, None) if is_net_only else get_response_tables(site, method)
    )
    if multipath_table is not None and direct_table is not None:
        calibration, edge_calibration = _fit_calibrations(
            multipath_table, direct_table, samples, rng
        )
        model = replace(
            model, multipath_calibration=calibration, leading_edge_calibration=edge_calibration
        )
        table, best_calibration = (
            (multipath_table, calibration) if calibration else (direct_table, edge_calibration)
        )
        if best_calibration is not None and method != "optical-ml":
            samples = refine_labels(CirModel(table, best_calibration, samples.delay_s), samples)
            if best_calibration.noise_std_a is not None:
                mask = get_illuminated_channel_mask(samples.current_a, best_calibration.noise_std_a)
                samples = samples[mask.any(axis=1)]

    if method in ("auto", "optical-net"):
        model = replace(
            model, cir_net=train_optical_net("optical-net", samples, has_exact_labels, rng)
        )
    if method == "rss-net" or (method == "auto" and has_exact_labels):
        model = replace(model, rss_net=train_optical_net("rss-net", samples, method != "auto", rng))
    labelled_samples = samples[samples.has_label]
    if method in ("auto", "trilateration") and len(site.photodiodes) >= 3 and len(labelled_samples):
        strengths = compute_dc_strength_a(labelled_samples.delay_s, labelled_samples.current_a)
        model = replace(
            model, ranging=fit_ranging(OpticalRoom(site), strengths, labelled_samples.xy)
        )
    return model


def _fit_calibrations(
    multipath_table: ResponseTable,
    direct_table: ResponseTable,
    samples: OpticalSamples,
    rng: np.random.Generator,
) -> tuple[OpticalCalibration | None, OpticalCalibration | None]:
    """Return the multipath and the leading-edge calibrations."""
    if not OpticalNoiseModel(multipath_table.pulse, samples.delay_s).can_resolve_edge:
        return fit_calibration(multipath_table, samples, False, rng), None
    calibration = None
    if multipath_table.group_count:
        calibration = fit_calibration(multipath_table, samples, False, rng)
    if len(samples.photodiodes) < 2:
        return calibration, None
    edge_calibration = (
        calibration.to_leading_edge()
        if calibration
        else fit_calibration(direct_table, samples, True, rng)
    )
    if edge_calibration and edge_calibration.noise_std_a is None and len(samples.photodiodes) < 3:
        return calibration, None
    return calibration, edge_calibration
