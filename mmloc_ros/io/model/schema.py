"""The current format of a stored model: for each field, its file key, attribute and type.

File keys and the strings of a `Choice` are released; attributes and classes can be renamed freely.
docs/model_file.md says which changes need a migration.
"""

from mmloc_ros.core.findings import Finding, FindingKind
from mmloc_ros.core.site import Optics, Site
from mmloc_ros.io.model import checks
from mmloc_ros.io.model.field_types import (
    Array,
    Choice,
    DictOf,
    Field,
    Nullable,
    Record,
    Scalar,
    TupleOf,
)
from mmloc_ros.learning.net import DenseNet
from mmloc_ros.mmwave.baselines.adoa_net import AdoaNet, AngleDifferences
from mmloc_ros.mmwave.map.anchors import Anchors
from mmloc_ros.mmwave.map.keyframes import Keyframes
from mmloc_ros.mmwave.map.radio_map import RadioMap
from mmloc_ros.mmwave.map.survey import SurveyAssessment
from mmloc_ros.mmwave.map.visibility_grid import Grid, VisibilityGrid
from mmloc_ros.mmwave.net.harmonic_features import CellClassifier, HarmonicEncoder
from mmloc_ros.mmwave.net.position_net import PositionNet
from mmloc_ros.mmwave.sensor.detections import DetectionBatch
from mmloc_ros.mmwave.sensor.receiver_model import ReceiverModel
from mmloc_ros.optical.calibration import OpticalCalibration
from mmloc_ros.optical.model import OpticalModel
from mmloc_ros.optical.nets import OpticalNet
from mmloc_ros.optical.samples import OpticalSamples
from mmloc_ros.optical.trilateration import RangingModel
from mmloc_ros.pipeline.calibration.extrinsics import Extrinsics
from mmloc_ros.pipeline.model import Model, Samples

BOOL, STRING, FLOAT = Scalar(bool), Scalar(str), Scalar(float)
POSITIVE_FLOAT, POSITIVE_INT = Scalar(float, above=0), Scalar(int, above=0)
POINT, POLYGON = Array(float, (2,)), Array(float, (None, 2))

# Named dimensions.
ANCHOR, KEYFRAME, CELL, PHOTODIODE = "anchor", "keyframe", "cell", "photodiode"
LAYER, NET_CELL, PATH, CENTRE, SAMPLE = "layer", "classifier cell", "path", "centre", "sample"
REPORT_SHAPE = ("scan", "detected access point")
DETECTION_SHAPE = (*REPORT_SHAPE, "detection")

OPTICS = Record(
    Optics,
    Field("reflectivity", "reflectivity", FLOAT),
    Field("emitter_height_m", "emitter_height", FLOAT),
    Field("field_of_view_deg", "field_of_view_deg", FLOAT),
    Field("pulse_width_ns", "pulse_width_ns", FLOAT),
    Field("pulse_energy_j", "pulse_energy_j", FLOAT),
    Field("bandwidth_mhz", "bandwidth_mhz", FLOAT),
    check_instance=checks.check_optics,
)
SITE = Record(
    Site,
    Field("outline", "outline", Nullable(POLYGON)),
    Field("obstacles", "obstacles", TupleOf(POLYGON)),
    Field("height_m", "height", FLOAT),
    Field("access_points", "access_points", DictOf(POINT)),
    Field("photodiodes", "photodiodes", DictOf(POINT)),
    Field("optical", "optical", OPTICS),
    Field("survey_std_m", "survey_std_m", POSITIVE_FLOAT, default=0.05),
    Field("access_point_std_m", "access_point_std_m", DictOf(POSITIVE_FLOAT), default={}),
    check_node=checks.check_site,
)

ANCHORS = Record(
    Anchors,
    Field("access_point_index", "access_point_index", Array(int, (ANCHOR,))),
    Field("xy", "xy", Array(float, (ANCHOR, 2))),
    Field("is_virtual", "virtual", Array(bool, (ANCHOR,))),
    Field("wall_index", "wall_index", Array(int, (ANCHOR,))),
    Field("surveyed_xy", "surveyed_xy", Array(float, (ANCHOR, 2), allow_nan=True)),
    Field("survey_std_m", "survey_std_m", Array(float, (ANCHOR,)), default=0.01),
    Field("label_index", "label", Array(int, (ANCHOR,))),
    Field("gain_db", "gain_db", Array(float, (ANCHOR,), allow_nan=True)),
)
GRID = Record(
    Grid,
    Field("origin", "origin", POINT),
    Field("cell_size_m", "cell_m", POSITIVE_FLOAT),
    Field("column_count", "columns", POSITIVE_INT),
    Field("row_count", "rows", POSITIVE_INT),
)
VISIBILITY = Record(
    VisibilityGrid,
    Field("grid", "grid", GRID),
    Field("detection_probability", "detection_probability", Array(float, (CELL, ANCHOR))),
    Field("confidence", "confidence", Array(float, (CELL,))),
    Field("position_prior", "position_prior", Array(float, (CELL,))),
    Field("reliability", "reliability", Array(float, (CELL, ANCHOR))),
    check_node=checks.check_visibility,
)
RECEIVER = Record(
    ReceiverModel,
    Field("azimuth_std_rad", "angle_std_rad", POSITIVE_FLOAT),
    Field("anchor_extent_m", "anchor_extent_m", FLOAT),
    Field("clutter_rate", "clutter_rate", POSITIVE_FLOAT),
    Field("fading_std_db", "power_std_db", POSITIVE_FLOAT),
    Field("boresight_rad", "boresight_rad", FLOAT),
    Field("half_field_of_view_rad", "half_field_of_view_rad", POSITIVE_FLOAT),
    Field("resolution_rad", "resolution_rad", FLOAT),
    Field("autocorrelation_factor", "autocorrelation_factor", POSITIVE_FLOAT),
    Field("is_calibrated", "is_calibrated", BOOL),
    Field("bias_harmonics_rad", "bias_harmonics_rad", TupleOf(FLOAT, 4), default=[0.0] * 4),
)
FINDING = Record(
    Finding,
    Field("kind", "kind", Choice({kind.value: kind for kind in FindingKind})),
    Field("message", "message", STRING),
    Field("access_points", "access_points", TupleOf(STRING)),
)
SURVEY = Record(
    SurveyAssessment,
    Field("names", "names", TupleOf(STRING, "located"), default=[]),
    Field("xy", "xy", Array(float, ("located", 2)), default=0.0),
    Field("covariances", "covariances", Array(float, ("located", 2, 2)), default=0.0),
    Field("survey_std_m", "survey_std_m", POSITIVE_FLOAT, default=0.05),
    Field("frame_origin", "frame_origin", POINT, default=0.0),
    Field("frame_covariance", "frame_covariance", Array(float, (5, 5)), default=0.0),
    Field("findings", "findings", TupleOf(FINDING), default=[]),
    Field("moved_names", "moved_names", TupleOf(STRING), default=[]),
)
DETECTIONS = Record(
    DetectionBatch,
    Field("azimuth_rad", "azimuth_rad", Array(float, DETECTION_SHAPE)),
    Field("power_db", "power_db", Array(float, DETECTION_SHAPE, allow_nan=True)),
    Field("label_index", "label", Array(int, DETECTION_SHAPE)),
    Field("valid", "is_valid", Array(bool, DETECTION_SHAPE)),
    Field("is_idle", "is_idle", Array(bool, REPORT_SHAPE), default=False),
    Field("sensor_motion", "sensor_motion", Array(float, (*REPORT_SHAPE, 3)), default=0.0),
    Field("mount", "mount", Array(float, ("scan", 3))),
    Field("is_first", "is_first", Array(bool, ("scan",)), default=True),
)
KEYFRAMES = Record(
    Keyframes,
    Field("poses", "poses", Array(float, (KEYFRAME, 3))),
    Field("has_pose", "has_pose", Array(bool, (KEYFRAME,))),
    Field("dt_s", "dt_s", Array(float, (KEYFRAME,), allow_nan=True)),
    Field("odometry_increments", "increments", Array(float, (KEYFRAME, 3), allow_nan=True)),
    Field(
        "increment_variances", "calibrated_variance", Array(float, (KEYFRAME, 3), allow_nan=True)
    ),
    Field("pose_priors", "prior_poses", Array(float, (KEYFRAME, 3))),
    Field("pose_prior_information", "prior_information", Array(float, (KEYFRAME, 3, 3))),
    Field("detections", "detections", DETECTIONS),
    check_node=checks.check_keyframes,
)
RADIO_MAP = Record(
    RadioMap,
    Field("access_point_names", "access_point_names", TupleOf(STRING)),
    Field("path_labels", "label_names", TupleOf(STRING)),
    Field("anchors", "anchors", ANCHORS),
    Field("covariance", "covariance", Array(float, (None, None))),
    Field("conditional_covariances", "conditional_covariances", Array(float, (ANCHOR, 2, 2))),
    Field("visibility", "visibility", VISIBILITY),
    Field("walls", "walls", Array(float, (None, 2, 2))),
    Field("receiver", "receiver", RECEIVER),
    Field("keyframes", "keyframes", KEYFRAMES),
    Field("is_registered", "is_registered", BOOL),
    Field("is_scale_fixed", "is_scale_fixed", BOOL),
    Field("survey", "survey", SURVEY, default={}),
    check_node=checks.check_radio_map,
)

DENSE_NET = Record(
    DenseNet,
    Field("weights", "weights", TupleOf(Array(float, (None, None)), LAYER)),
    Field("biases", "biases", TupleOf(Array(float, (None,)), LAYER)),
    Field("activation", "activation", Choice({"relu": "relu", "selu": "selu"})),
    check_node=checks.check_dense_net,
    local_dimensions=True,
)
HARMONIC_ENCODER = Record(
    HarmonicEncoder,
    Field("channel_indices", "channel_indices", Array(int, (None, None))),
)
CELL_CLASSIFIER = Record(
    CellClassifier,
    Field("xy", "xy", Array(float, (NET_CELL, 2))),
    Field("weights", "weights", Array(float, (None, None, None))),
    Field("biases", "biases", Array(float, (NET_CELL,))),
    Field("heading_count", "heading_count", Scalar(int, above=0, below=1025)),
)
MMWAVE_NET = Record(
    PositionNet,
    Field("encoder", "encoder", HARMONIC_ENCODER),
    Field("cell_classifier", "cell_classifier", CELL_CLASSIFIER),
    Field("skip_feature_indices", "skip_feature_indices", Array(int, (None,))),
    Field("dense", "dense", DENSE_NET),
    check_node=checks.check_mmwave_net,
)
ADOA_INPUTS = Record(
    AngleDifferences,
    Field("access_point_index", "access_point_index", Array(int, (PATH,))),
    Field("label_index", "label_index", Array(int, (PATH,))),
    Field("mean_difference_rad", "mean_difference_rad", Array(float, (None,))),
)
ADOA_NET = Record(
    AdoaNet,
    Field("inputs", "inputs", ADOA_INPUTS),
    Field("dense", "net", DENSE_NET),
    check_node=checks.check_adoa_net,
)

OPTICAL_CALIBRATION = Record(
    OpticalCalibration,
    Field("reflectivity", "reflectivity", Array(float, (None,))),
    Field("log_gain", "log_gain", Array(float, (PHOTODIODE,))),
    Field("time_offset_s", "time_offset_s", Array(float, (PHOTODIODE,))),
    Field("cosine_exponent_offset", "cosine_exponent_offset", Array(float, (PHOTODIODE,))),
    Field("covariance_sqrt", "covariance_sqrt", Array(float, (None, None))),
    Field("is_leading_edge", "is_leading_edge", BOOL),
    Field("noise_std_a", "noise_std_a", Nullable(Array(float, (PHOTODIODE,)))),
    Field("covariance_scale", "covariance_scale", POSITIVE_FLOAT),
    Field("model_error_fraction", "model_error_fraction", FLOAT),
    Field("explains_all_samples", "explains_all_samples", BOOL),
)
OPTICAL_NET = Record(
    OpticalNet,
    Field("method", "source", Choice({"optical-net": "optical-net", "rss-net": "rss-net"})),
    Field("photodiode_mask", "photodiode_mask", Array(bool, (PHOTODIODE,))),
    Field("dense", "net", DENSE_NET),
    Field("compression_scale_a", "compression_scale_a", FLOAT),
    Field("kernel_centres", "kernel_centres", Array(float, (CENTRE, 2))),
    Field("kernel_width_m", "kernel_width_m", FLOAT),
    Field("reconstruction_weights", "reconstruction_weights", Array(float, (CENTRE, None))),
    Field("novelty_threshold", "novelty_threshold", FLOAT),
    Field("error_variance", "error_variance", Array(float, (CENTRE,))),
    local_dimensions=True,
)
RANGING = Record(
    RangingModel,
    Field("nadir_current_a", "nadir_current_a", Array(float, (PHOTODIODE,))),
    Field("cosine_exponent", "cosine_exponent", Array(float, (PHOTODIODE,))),
    Field("noise_std_a", "noise_std_a", Array(float, (PHOTODIODE,))),
    Field("relative_error", "relative_error", FLOAT),
)
OPTICAL_MODEL = Record(
    OpticalModel,
    Field("photodiode_names", "photodiodes", TupleOf(STRING, PHOTODIODE)),
    Field("delay_s", "delay_s", Array(float, (None,))),
    Field("multipath_calibration", "multipath_calibration", Nullable(OPTICAL_CALIBRATION)),
    Field("leading_edge_calibration", "leading_edge_calibration", Nullable(OPTICAL_CALIBRATION)),
    Field("cir_net", "cir_net", Nullable(OPTICAL_NET)),
    Field("rss_net", "rss_net", Nullable(OPTICAL_NET)),
    Field("ranging", "ranging", Nullable(RANGING)),
    local_dimensions=True,
)
OPTICAL_SAMPLES = Record(
    OpticalSamples,
    Field("photodiode_names", "photodiodes", TupleOf(STRING, PHOTODIODE)),
    Field("delay_s", "delay_s", Array(float, (None,))),
    Field("time_s", "time_s", Array(float, (SAMPLE,))),
    Field("current_a", "current_a", Array(float, (SAMPLE, PHOTODIODE, None), allow_nan=True)),
    Field("xy", "xy", Array(float, (SAMPLE, 2), allow_nan=True)),
    Field("covariance", "covariance", Array(float, (SAMPLE, 2, 2), allow_nan=True)),
    local_dimensions=True,
)

EXTRINSICS = Record(
    Extrinsics,
    Field("clock_offset_s", "clock_offset_s", FLOAT),
    Field("clock_offset_std_s", "clock_offset_std_s", FLOAT),
    Field("position_error_m", "position_error_m", POINT),
    Field("position_std_m", "position_std_m", FLOAT),
    Field("yaw_errors_rad", "yaw_errors_rad", DictOf(FLOAT)),
    Field("yaw_std_rad", "yaw_std_rad", FLOAT),
)

MODEL = Record(
    Model,
    Field("site", "site", SITE),
    Field("radio_map", "atlas", Nullable(RADIO_MAP)),
    Field("mmwave_net", "net", Nullable(MMWAVE_NET)),
    Field("adoa_net", "paper_net", Nullable(ADOA_NET)),
    Field("optical", "optical", Nullable(OPTICAL_MODEL)),
    Field("frame", "frame", STRING),
    Field("output_from_map", "tie", Array(float, (3,))),
    Field("net_error_std_m", "net_error_m", FLOAT),
    Field("extrinsics", "extrinsics", Nullable(EXTRINSICS), default=None),
)
SAMPLES = Record(
    Samples,
    Field("robot", "robot", STRING),
    Field("model", "model", MODEL),
    Field("optical", "optical", Nullable(OPTICAL_SAMPLES)),
)

ROOTS = {MODEL.python_type: ("model", MODEL), SAMPLES.python_type: ("samples", SAMPLES)}
"""For each class that is stored on its own, the document's only key and its record."""
