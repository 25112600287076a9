"""The optical estimators of one model, and the order in which the method `auto` tries them."""

from dataclasses import replace

import numpy as np

from mmloc_ros.channel.optical import OpticalRoom
from mmloc_ros.channel.optical_pulse import compute_dc_strength_a
from mmloc_ros.core.arrays import Floats
from mmloc_ros.core.errors import InputError
from mmloc_ros.core.estimates import PositionFix
from mmloc_ros.core.geometry import compute_norm, compute_segment_distances
from mmloc_ros.core.site import Site
from mmloc_ros.optical.calibration import OpticalCalibration, create_prior_calibration
from mmloc_ros.optical.config import ESTIMATION
from mmloc_ros.optical.hypotheses import (
    are_fixes_consistent,
    compute_squared_mahalanobis,
    reweight_hypotheses,
)
from mmloc_ros.optical.likelihood import MaximumLikelihoodEstimator
from mmloc_ros.optical.model import OpticalModel, get_response_tables
from mmloc_ros.optical.noise import OpticalNoiseModel, get_valid_channel_mask
from mmloc_ros.optical.response import CirModel
from mmloc_ros.optical.response_table import ResponseTable
from mmloc_ros.optical.trilateration import create_nominal_ranging, trilaterate


def create_uncalibrated_model(site: Site, delay_s: Floats, method: str) -> OpticalModel:
    """Return the model that the site alone gives, with correspondingly large uncertainty."""
    multipath_table, direct_table = get_response_tables(site, method)
    calibration = edge_calibration = None
    if (
        multipath_table is not None
        and direct_table is not None
        and OpticalNoiseModel(multipath_table.pulse, delay_s).can_resolve_edge
    ):
        if multipath_table.group_count:
            calibration = replace(
                create_prior_calibration(multipath_table, delay_s, False),
                covariance_scale=ESTIMATION.uncalibrated_covariance_scale,
            )
        edge_calibration = create_prior_calibration(direct_table, delay_s, True)
    return OpticalModel(tuple(site.photodiodes), delay_s, calibration, edge_calibration)


class OpticalEstimator:
    """Estimates positions by one method, from CIRs in the model's photodiode order."""

    def __init__(self, site: Site, model: OpticalModel, method: str) -> None:
        self.model = model
        if site.photodiodes and set(site.photodiodes) != set(model.photodiodes):
            raise InputError(
                f"the model has the photodiodes {', '.join(model.photodiodes)}, "
                f"but the site has {', '.join(site.photodiodes)}"
            )
        if site.photodiodes:
            site = replace(
                site, photodiodes={name: site.photodiodes[name] for name in model.photodiodes}
            )
        self._room = OpticalRoom(site) if site.photodiodes else None
        uses_channel_model = method in ("auto", "optical-ml")
        multipath_table, direct_table = (
            get_response_tables(site, method) if uses_channel_model else (None, None)
        )
        self._multipath_estimator = self._create_estimator(
            multipath_table, model.multipath_calibration
        )
        self._is_uncalibrated = bool(
            model.multipath_calibration and model.multipath_calibration.noise_std_a is None
        )
        edge_calibration = model.leading_edge_calibration
        if (
            edge_calibration
            and model.multipath_calibration
            and model.multipath_calibration.explains_all_samples
        ):
            # Leading edges are then used only after a change, which may be one of the gains.
            edge_calibration = replace(
                edge_calibration.inflate_gain_uncertainty(),
                covariance_scale=ESTIMATION.shadowed_covariance_scale
                * edge_calibration.covariance_scale,
            )
        self._edge_estimator = self._create_estimator(direct_table, edge_calibration)
        nets = {"auto": model.cir_net, "optical-net": model.cir_net, "rss-net": model.rss_net}
        self._net = nets.get(method)
        # If the channel model explained all of the net's training data, a CIR that it rejects is
        # novel to the net as well.
        active_calibration = None
        if self._multipath_estimator:
            active_calibration = model.multipath_calibration
        elif self._edge_estimator:
            active_calibration = model.leading_edge_calibration
        self._can_net_stand_alone = (
            active_calibration is None or not active_calibration.explains_all_samples
        )
        self._ranging = None
        if method == "trilateration" and self._room is not None:
            self._ranging = model.ranging or create_nominal_ranging(self._room)

    @property
    def is_ready(self) -> bool:
        """Whether the model has a component that the method can use."""
        return any((self._multipath_estimator, self._edge_estimator, self._net, self._ranging))

    def estimate_position(
        self,
        current_a: Floats,
        prior_xy: Floats | None = None,
        is_local_search: bool = False,
        is_aided: bool = False,
    ) -> PositionFix | None:
        """Return the multipath model's fix for a CIR (Q, S), or else that of the fallbacks.

        The search also starts from `prior_xy` (2,), and with `is_local_search` from there alone.
        With `is_aided`, another sensor is tracking, and an uncalibrated model skips the fallbacks:
        they take five times as long, and are too imprecise to improve that track.
        """
        if self._ranging is not None and self._room is not None:
            strengths = compute_dc_strength_a(self.model.delay_s, current_a)
            return trilaterate(
                self._room, self._ranging, np.where(get_valid_channel_mask(current_a), strengths, 0)
            )
        fix = None
        if self._multipath_estimator:
            fix = self._multipath_estimator.estimate_position(current_a, prior_xy, is_local_search)
        if fix is not None or (is_aided and self._is_uncalibrated):
            return fix
        net_fix = self._net.estimate_position(self.model.delay_s, current_a) if self._net else None
        if self._multipath_estimator and not self._can_net_stand_alone:
            net_fix = None
        if net_fix is not None and not is_local_search:
            prior_xy = net_fix.xy[0]
        fix = self._estimate_with_fallback(current_a, prior_xy, is_local_search)
        if fix is None or net_fix is None:
            return fix or (net_fix if self._can_net_stand_alone else None)
        return _combine_with_net_fix(fix, net_fix)

    def _estimate_with_fallback(
        self, current_a: Floats, prior_xy: Floats | None, is_local_search: bool
    ) -> PositionFix | None:
        """Assume wrong reflections, or one faulty photodiode. If both fit, they must agree."""
        exclusion_fix = None
        if self._multipath_estimator:
            exclusion_fix = self._multipath_estimator.estimate_with_fault_exclusion(
                current_a, prior_xy, is_local_search
            )
        if self._edge_estimator is None:
            return exclusion_fix
        edge_fix = self._restrict_to_floor(
            self._edge_estimator.estimate_position(current_a, prior_xy, is_local_search)
        )
        if edge_fix is not None:
            return (
                edge_fix
                if exclusion_fix is None or are_fixes_consistent(edge_fix, exclusion_fix)
                else None
            )
        # Next to unmodelled furniture, the remaining photodiodes can fit a wrong position.
        if (
            exclusion_fix is not None
            and prior_xy is not None
            and compute_norm(exclusion_fix.xy - prior_xy).min() < ESTIMATION.prior_distance_m
        ):
            return exclusion_fix
        return self._restrict_to_floor(
            self._edge_estimator.estimate_with_fault_exclusion(current_a, prior_xy, is_local_search)
        )

    def _create_estimator(
        self, table: ResponseTable | None, calibration: OpticalCalibration | None
    ) -> MaximumLikelihoodEstimator | None:
        if table is None or calibration is None:
            return None
        if len(calibration.reflectivity) != table.group_count:
            raise InputError(
                f"the optical model was calibrated with {len(calibration.reflectivity)} walls, "
                f"but the site has {table.group_count}"
            )
        return MaximumLikelihoodEstimator(CirModel(table, calibration, self.model.delay_s))

    def _restrict_to_floor(self, fix: PositionFix | None) -> PositionFix | None:
        """Remove the hypotheses that lie outside the floor; None if too little weight remains."""
        if fix is None or self._room is None or not len(self._room.walls):
            return fix
        margin_m = 3 * np.sqrt(np.trace(fix.covariance, axis1=1, axis2=2))
        is_near_wall = compute_segment_distances(self._room.walls, fix.xy).min(axis=1) < margin_m
        is_on_floor = self._room.is_on_floor(fix.xy) | is_near_wall
        if np.exp(fix.log_weight[is_on_floor]).sum() < ESTIMATION.min_floor_probability:
            return None
        return reweight_hypotheses(fix, np.where(is_on_floor, 0, -np.inf))


def _combine_with_net_fix(fix: PositionFix, net_fix: PositionFix) -> PositionFix | None:
    """Return the more precise fix; the net's if `fix` stays ambiguous; None if they disagree."""
    if not are_fixes_consistent(fix, net_fix):
        return None
    distances = compute_squared_mahalanobis(
        fix.xy - net_fix.xy, fix.covariance + net_fix.covariance
    )
    posterior = reweight_hypotheses(fix, -distances / 2)
    if posterior is None or len(posterior.xy) > 1:
        return net_fix
    return min(posterior, net_fix, key=lambda candidate: candidate.total_variance_m2)
