"""Checks that reject an image whose stain or pixel size invalidates the networks' output."""

from collections.abc import Mapping

from histobridge.core.errors import NotHeError, Parameter, WrongPixelSizeError
from histobridge.slides import Slide
from histobridge.tissue.settings import TissueSettings

INPUT_FLAGS = ("other_stain", "magnified", "reduced")
_MAX_OTHER_STAIN_PROBABILITY = 0.4
# One field of large or small cells can look wrongly scaled, but the mean over a section does not.
_MAX_WRONG_SCALE_PROBABILITY, _MAX_WRONG_SCALE_PROBABILITY_OF_FIELD = 0.25, 0.5
_MAX_FIELD_MM2 = 1
_MIN_TISSUE_MM2 = 0.1  # Less shows too few nuclei to tell their size.
_SCALE_DESCRIPTIONS = {"magnified": ("twice", 0.5), "reduced": ("half", 2)}  # with the factor that corrects the size


def check_input_flags(
    slide: Slide, mean_probabilities: Mapping[str, float], tissue_area_mm2: float, settings: TissueSettings
) -> None:
    """Raise `HistoBridgeError` if the tissue network's `INPUT_FLAGS`, averaged over readable tissue, reject `slide`.

    A model of release 0.1.0 has none of these outputs, and passes every image.
    """
    if tissue_area_mm2 < _MIN_TISSUE_MM2:
        return
    if settings.check_stain and mean_probabilities.get("other_stain", 0) > _MAX_OTHER_STAIN_PROBABILITY:
        raise NotHeError.from_cause(slide.name, "the tissue network sees another stain")
    is_field = tissue_area_mm2 <= _MAX_FIELD_MM2
    max_probability = _MAX_WRONG_SCALE_PROBABILITY_OF_FIELD if is_field else _MAX_WRONG_SCALE_PROBABILITY
    for flag, (apparent_size, factor) in _SCALE_DESCRIPTIONS.items():
        if settings.check_pixel_size and mean_probabilities.get(flag, 0) > max_probability:
            raise WrongPixelSizeError(
                f"{slide.name}: at a pixel size of {slide.pixel_size}, nuclei are about {apparent_size} their real "
                f"size; give the true one, perhaps {factor * slide.pixel_size.x_um:.3g}, with ",
                Parameter("pixel_size"),
                ". If the size is right, give ",
                Parameter("check_pixel_size", False),
                ".",
            )
