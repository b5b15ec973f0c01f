"""Settings of the cell job."""

from pydantic import Field

from histobridge.core.settings import CellSettings, Settings


class MeasureSettings(Settings):
    """Settings of expansion and measurement. Two tables are comparable only if all of these are equal."""

    expansion_um: float = Field(
        5, ge=0.5, le=30, title="Cell expansion (µm)", description="How far a cell reaches past its nucleus."
    )
    max_cell_scale: float = Field(
        1.5,
        ge=1.05,
        le=100,
        title="Largest cell, in nucleus widths",
        description="A cell stays within its nucleus's convex hull, enlarged this many times.",
    )
    smoothing_um: float = Field(
        50,
        ge=5,
        le=200,
        title="Smoothing (µm)",
        description="Full width at half maximum of the Gaussian that averages over nearby cells.",
    )
    max_edge_um: float = Field(
        20,
        ge=1,
        le=500,
        title="Longest Delaunay edge (µm)",
        description="Cells further apart than this are not neighbours.",
    )
    texture_diameter_um: float = Field(
        25,
        ge=10,
        le=100,
        title="Texture circle (µm)",
        description="Diameter of the circle around each cell in which Haralick texture is measured.",
    )
    texture_pixel_um: float = Field(
        0.5, ge=0.2, le=2, title="Texture pixel size (µm)", description="Resolution of Haralick texture."
    )
    texture_bins: int = Field(
        32, ge=8, le=256, title="Texture bins", description="Grey levels of the co-occurrence matrices."
    )


class CellJobSettings(MeasureSettings, CellSettings):
    """Settings of detection, expansion and measurement."""

    stardist_model: str | None = Field(
        None,
        min_length=1,
        title="StarDist model",
        description="A published StarDist model, such as 2D_versatile_he, or a model's folder, to detect "
        "with instead. Needs the stardist extra.",
    )
    stardist_pixel_um: float = Field(
        0.5,
        ge=0.1,
        le=2,
        title="StarDist pixel size (µm)",
        description="Resolution at which the StarDist model sees the slide.",
    )
