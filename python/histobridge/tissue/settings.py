"""Settings of tissue classification."""

from pathlib import Path

from pydantic import Field

from histobridge.core.settings import RunSettings


class TissueSettings(RunSettings):
    """Settings of tissue classification."""

    tissue_model: Path | None = Field(
        None,
        title="Tissue model",
        description="Folder of a trained tissue model, instead of the shipped one.",
    )
    min_structure_um2: float = Field(
        5000,
        ge=0,
        le=1e6,
        title="Smallest non-invasive or necrotic area (µm²)",
        description="Smaller specks of non-invasive epithelium or necrosis take the class around them.",
    )
    check_stain: bool = Field(
        True, title="Stain check", description="Give no result for an image that does not look like H&E."
    )
    check_pixel_size: bool = Field(
        True,
        title="Pixel size check",
        description="Give no result for an image whose nuclei show that its pixel size is wrong by a factor of two.",
    )
