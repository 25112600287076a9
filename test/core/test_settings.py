import pytest

from mmloc_ros.core.errors import InputError
from mmloc_ros.core.settings import Settings, parse_settings
from mmloc_ros.core.site import Optics


def test_strings_and_integers_are_converted_to_the_field_type():
    assert parse_settings(Settings, {"freeze_map": "True", "seed": "7"}) == Settings(
        freeze_map=True, seed=7
    )
    assert (
        parse_settings(Optics, {"pulse_energy_j": "1e-5", "bandwidth_mhz": 20}).bandwidth_mhz
        == 20.0
    )


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"sead": 1}, "did you mean 'seed'"),
        ({"method": "jaed"}, "did you mean 'jade'"),
        ({"seed": -1}, "between"),
        ({"seed": "1.5"}, "an integer"),
        ({"freeze_map": "perhaps"}, "true or false"),
    ],
)
def test_parse_settings_reports_an_invalid_value(values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_settings(Settings, values)


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"method": "jaed"}, "did you mean 'jade'"),
        ({"method": "jade "}, "no outer spaces"),
        ({"method": None}, "method must be of type str"),
        ({"seed": -1}, "between"),
        ({"seed": 1.5}, "seed must be of type int"),
        ({"seed": True}, "seed must be of type int"),
        ({"max_keyframes": "300"}, "max_keyframes must be of type int"),
        ({"freeze_map": "false"}, "freeze_map must be of type bool"),
    ],
)
def test_the_constructor_rejects_an_invalid_value(values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Settings(**values)
