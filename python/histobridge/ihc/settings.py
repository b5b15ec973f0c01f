"""Settings of the labels that an immunostain proposes."""

from typing import Literal

from pydantic import Field

from histobridge.core.settings import CellSettings


class IhcSettings(CellSettings):
    """Settings of `propose_labels`."""

    marker: Literal["til", "cytokeratin"] = Field(
        "til",
        title="Marker",
        description="til (CD3 and CD79a, on the restained section) proposes points; cytokeratin proposes regions.",
    )
    dab_threshold: float = Field(
        0.2,
        ge=0.02,
        le=2,
        title="DAB threshold",
        description="Optical density of the brown stain from which a pixel is positive.",
    )
    max_error_um: float = Field(
        30,
        ge=1,
        le=100,
        title="Largest alignment error (µm)",
        description="Refuse slides that, once aligned, still differ by more than this at half the places checked.",
    )
