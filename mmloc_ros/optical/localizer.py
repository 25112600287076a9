"""The optical front end of the localizer: position fixes and training samples from CIRs."""

import numpy as np

from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.diagnostics import DiagnosticKey
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.geometry import compute_norm
from mmloc_ros.core.measurements import Cir
from mmloc_ros.core.site import Site
from mmloc_ros.optical.config import ESTIMATION, TRAINING
from mmloc_ros.optical.estimator import OpticalEstimator, create_uncalibrated_model
from mmloc_ros.optical.model import OpticalModel, get_response_tables
from mmloc_ros.optical.noise import get_valid_channel_mask
from mmloc_ros.optical.samples import (
    MAX_DELAY_COUNT,
    MAX_PHOTODIODE_COUNT,
    OpticalSamples,
    SampleBuffer,
    are_delays_equal,
    describe_delays,
    reorder_channels,
)


class OpticalLocalizer:
    """Estimates by one method. Construction builds the site's tables, which can take seconds."""

    def __init__(self, site: Site, model: OpticalModel | None = None, method: str = "auto") -> None:
        _check_site(site, model, method)
        self._site = site
        self._method = method
        self.model: OpticalModel | None = None
        self._estimator: OpticalEstimator | None = None
        self._validated_estimator: OpticalEstimator | None = None
        self._sample_buffer = SampleBuffer()
        self._last_result: tuple[Cir, PositionFix | None] | None = None
        if model is None:
            get_response_tables(site, method)
        else:
            self.set_model(model)
            if method != "auto" and not self.is_ready:
                raise InputError(f"the model holds no {method}: {_METHOD_REQUIREMENTS[method]}")

    @property
    def is_ready(self) -> bool:
        """Whether positions can be estimated without further training."""
        if self._estimator is not None:
            return self._estimator.is_ready
        return bool(self._site.photodiodes) and self._method not in ("optical-net", "rss-net")

    def set_model(self, model: OpticalModel) -> None:
        """Use `model` from now on. The collected samples are kept."""
        validated = self._validated_estimator
        self._validated_estimator = None
        if validated is None or validated.model is not model:
            validated = OpticalEstimator(self._site, model, self._method)
        self._estimator = validated
        self.model = model

    def validate_model(self, model: OpticalModel) -> bool:
        """Whether `model` is about as precise as the current one on the latest CIRs, or better."""
        candidate = OpticalEstimator(self._site, model, self._method)
        recent = self._sample_buffer.get_recent_samples()
        if recent is None or self._estimator is None:
            is_accepted = candidate.is_ready
        else:
            current_score = _score_estimator(self._estimator, recent)
            is_accepted = (
                _score_estimator(candidate, recent) < current_score + TRAINING.log_std_tolerance
            )
        self._validated_estimator = candidate if is_accepted else None
        return is_accepted

    def estimate_position(
        self,
        cir: Cir,
        prior: tuple[Floats, Floats] | None = None,
        is_local_search: bool = False,
        is_aided: bool = False,
    ) -> PositionFix | None:
        """Return the emitter's position hypotheses, or None.

        `prior` is a position (2,) and its covariance (2, 2), from which the search also starts.
        With `is_local_search` it is the only start, and a fix that is far from it is rejected.
        With `is_aided`, another sensor is tracking, and the least precise fallbacks are skipped.
        """
        _check_cir_size(cir)
        estimator = self._get_estimator(cir)
        fix = None
        if estimator is not None:
            current_a = reorder_channels(
                cir.current_a, cir.photodiodes, estimator.model.photodiodes
            )
            prior_xy = None if prior is None else prior[0]
            fix = estimator.estimate_position(current_a, prior_xy, is_local_search, is_aided)
        if is_local_search and fix and prior and _is_far_from(fix, *prior):
            fix = None
        self._last_result = cir, fix
        return fix

    def add_sample(
        self, cir: Cir, xy: Floats | None = None, covariance: Floats | None = None
    ) -> None:
        """Store a CIR for training, with the emitter's position if another sensor gives it."""
        _check_cir_size(cir)
        if get_valid_channel_mask(cir.current_a).any():
            self._sample_buffer.add_sample(cir, xy, covariance)

    def get_samples(self) -> OpticalSamples | None:
        """Return a bounded subset of the CIRs added so far."""
        return self._sample_buffer.get_samples()

    def get_status(self) -> dict[str, str]:
        """Return the diagnostics by `DiagnosticKey`."""
        status: dict[str, str] = {
            DiagnosticKey.OPTICAL_MODEL: self._describe_model(),
            DiagnosticKey.OPTICAL_SAMPLE_COUNT: str(self._sample_buffer.count),
        }
        if self._last_result is not None:
            cir, fix = self._last_result
            is_valid = dict(
                zip(cir.photodiodes, get_valid_channel_mask(cir.current_a), strict=True)
            )
            names = self.model.photodiodes if self.model else self._site.photodiodes or is_valid
            faulty = [name for name in names if not is_valid.get(name)]
            status[DiagnosticKey.OPTICAL_FAULTY] = ", ".join(faulty) or "none"
            status[DiagnosticKey.OPTICAL_FIX] = fix.source if fix else "none"
        return status

    def _get_estimator(self, cir: Cir) -> OpticalEstimator | None:
        estimator = self._estimator
        if estimator is not None and are_delays_equal(cir.delay_s, estimator.model.delay_s):
            return estimator
        if self.model is not None:
            raise InputError(
                f"the CIRs have {describe_delays(cir.delay_s)}, but the model was trained on "
                f"{describe_delays(self.model.delay_s)}"
            )
        if self._site.photodiodes:
            model = create_uncalibrated_model(self._site, cir.delay_s, self._method)
            self._estimator = OpticalEstimator(self._site, model, self._method)
        return self._estimator

    def _describe_model(self) -> str:
        model = self.model
        if model is None:
            return (
                "uncalibrated" if self.is_ready else f"none: {_METHOD_REQUIREMENTS[self._method]}"
            )
        components = {
            "channel": model.multipath_calibration,
            "edges": model.leading_edge_calibration,
            "net": model.cir_net,
            "rss-net": model.rss_net,
            "ranges": model.ranging,
        }
        summary = ", ".join(name for name, component in components.items() if component) or "none"
        if (
            model.multipath_calibration is None
            and self._site.outline is not None
            and self._method == "auto"
        ):
            return f"{summary}; the site's channel model does not explain the CIRs"
        return summary if self.is_ready else f"{summary}: {_METHOD_REQUIREMENTS[self._method]}"


_METHOD_REQUIREMENTS = {
    "auto": "it needs labelled CIRs to train on, or fast CIRs and a site that explains them",
    "optical-net": "it needs training on at least 30 labelled CIRs",
    "rss-net": "it needs training on at least 30 labelled CIRs from three photodiodes",
    "optical-ml": "it needs a site whose channel model explains the CIRs; try optical-net",
    "trilateration": "it needs the positions of three photodiodes in the site",
}


def _check_site(site: Site, model: OpticalModel | None, method: str) -> None:
    photodiode_count = len(site.photodiodes)
    if method not in _METHOD_REQUIREMENTS:
        raise InputError(f"{method} is not an optical method")
    if method == "trilateration" and photodiode_count < 3:
        raise InputError(
            f"trilateration needs three photodiodes in the site, which has {photodiode_count}"
        )
    if method == "rss-net" and 0 < photodiode_count < 3:
        raise InputError(f"rss-net needs three photodiodes, and the site has {photodiode_count}")
    if method == "optical-ml" and not photodiode_count:
        raise InputError("optical-ml needs a site with photodiodes")
    if method == "optical-ml" and model is None and site.outline is None and photodiode_count < 3:
        raise InputError("optical-ml needs the site's outline, or three photodiodes, or a model")


def _check_cir_size(cir: Cir) -> None:
    if len(cir.delay_s) > MAX_DELAY_COUNT or len(cir.photodiodes) > MAX_PHOTODIODE_COUNT:
        raise InputError(
            f"a CIR has {len(cir.photodiodes)} photodiodes and {len(cir.delay_s)} samples; "
            f"the limits are {MAX_PHOTODIODE_COUNT} and {MAX_DELAY_COUNT}"
        )


def _is_far_from(fix: PositionFix, xy: Floats, covariance: Floats) -> bool:
    """Whether every hypothesis of `fix` is far from `xy` (2,). False if `xy` is NaN."""
    std_m = fix.total_variance_m2**0.5 + np.trace(covariance) ** 0.5
    return bool(compute_norm(fix.xy - xy).min() > ESTIMATION.prior_distance_m + 3 * std_m)


def _score_estimator(estimator: OpticalEstimator, samples: OpticalSamples) -> float:
    """Return the mean log standard deviation of the fixes, penalizing missing and wrong ones."""
    if not are_delays_equal(samples.delay_s, estimator.model.delay_s):
        return np.inf
    currents = reorder_channels(samples.current_a, samples.photodiodes, estimator.model.photodiodes)
    stds_m = np.full(len(samples), TRAINING.missing_fix_std_m)
    for row, current_a in enumerate(currents):
        is_local_search = row % TRAINING.global_search_interval != 0 and bool(
            samples.has_label[row]
        )
        fix = estimator.estimate_position(
            current_a.astype(float), samples.xy[row] if is_local_search else None, is_local_search
        )
        if fix is not None:
            stds_m[row] = fix.total_variance_m2**0.5
            if _is_far_from(fix, samples.xy[row], samples.covariance[row]):
                stds_m[row] = TRAINING.wrong_fix_std_m
    return float(np.log(stds_m).mean())
