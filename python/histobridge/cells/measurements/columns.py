"""QuPath's measurement names, and the column range of each group."""

from decimal import ROUND_HALF_UP, Decimal

from histobridge.cells.settings import MeasureSettings

SHAPE, INTENSITY, SMOOTHED = slice(0, 10), slice(10, 28), slice(28, 57)
DELAUNAY, CLUSTER_MEANS, TEXTURE = slice(57, 64), slice(64, 121), slice(121, 160)
PER_CELL = slice(SHAPE.start, INTENSITY.stop)  # the columns that are smoothed
COLUMN_COUNT = TEXTURE.stop

_SHAPE_NAMES = ("Area µm^2", "Length µm", "Circularity", "Max diameter µm", "Min diameter µm")
_STAIN_NAMES = ("Hematoxylin", "Eosin")
_DELAUNAY_NAMES = (
    "Num neighbors",
    "Mean distance",
    "Median distance",
    "Max distance",
    "Min distance",
    "Mean triangle area",
    "Max triangle area",
)
_HARALICK_NAMES = (
    "Angular second moment",
    "Contrast",
    "Correlation",
    "Sum of squares",
    "Inverse difference moment",
    "Sum average",
    "Sum variance",
    "Sum entropy",
    "Entropy",
    "Difference variance",
    "Difference entropy",
    "Information measure of correlation 1",
    "Information measure of correlation 2",
)


def get_measurement_names(settings: MeasureSettings | None = None) -> list[str]:
    settings = settings or MeasureSettings()
    per_cell = [f"{compartment}: {shape}" for compartment in ("Nucleus", "Cell") for shape in _SHAPE_NAMES]
    per_cell += [
        f"{compartment}: {stain}: {statistic}"
        for compartment in ("Nucleus", "Cytoplasm", "Cell")
        for stain in _STAIN_NAMES
        for statistic in ("Mean", "Median", "Std.Dev.")
    ]
    smoothed = [
        f"Smoothed: {format_smoothing_label(settings)}: {name}" for name in (*per_cell, "Nearby detection counts")
    ]
    circle = (
        f"Circle: Diameter {_round_half_up(settings.texture_diameter_um, '0.1')} µm: "
        f"{_round_half_up(settings.texture_pixel_um, '0.01')} µm per pixel"
    )
    return [
        *per_cell,
        *smoothed,
        *(f"Delaunay: {name}" for name in _DELAUNAY_NAMES),
        *(f"Cluster mean: {name}" for name in (*per_cell, *smoothed)),
        *(
            f"{circle}: {channel}: Haralick {name} (F{number})"
            for channel in ("OD Sum", *_STAIN_NAMES)
            for number, name in enumerate(_HARALICK_NAMES)
        ),
    ]


def format_smoothing_label(settings: MeasureSettings) -> str:
    return f"{round(settings.smoothing_um, 2):g} µm"


def _round_half_up(value: float, step: str) -> Decimal:
    """Round as Java's number formats do."""
    return Decimal(str(value)).quantize(Decimal(step), ROUND_HALF_UP)
