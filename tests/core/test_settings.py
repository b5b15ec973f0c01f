"""Invalid settings in the Python API."""

import pickle

import pytest
from pydantic import BaseModel, ValidationError

from histobridge import HistoBridgeError, ScoreSettings, TilSettings


@pytest.mark.parametrize("create", [lambda values: TilSettings(**values), TilSettings.model_validate])
@pytest.mark.parametrize(
    ("name", "value", "constraint"),
    [
        ("margin_um", -5, "greater than or equal to 0"),
        ("halo_um", float("inf"), "finite"),
        ("halo_um", "0,5", "valid number"),
        ("device", "gpu", "cuda:N"),
    ],
)
def test_invalid_setting_is_a_value_error_with_its_parameter(create, name, value, constraint):
    with pytest.raises(ValueError, match=f"`{name}` cannot be {value}: .*{constraint}") as caught:
        create({name: value})
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, HistoBridgeError)
    assert (error.parameter, error.value, str(error)) == (name, value, str(caught.value))


def test_unknown_setting_lists_the_known_ones():
    with pytest.raises(HistoBridgeError, match=r"no setting margin; .*margin_um"):
        ScoreSettings(margin=5)


def test_settings_inside_another_model_keep_pydantics_error():
    class Card(BaseModel):
        settings: ScoreSettings

    with pytest.raises(ValidationError) as caught:
        Card.model_validate_json('{"settings": {"margin_um": -5}}')
    assert caught.value.errors()[0]["loc"] == ("settings", "margin_um")
