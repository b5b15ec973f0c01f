"""Cut training fields, with their masks, from the model-labelled regions of scanned slides.

    python -m histobridge.training.slide_fields SLIDE_DIRECTORY DATA

A language model drew the polygons of `slide_labels.csv` from renderings of the slides. No pathologist has checked them.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from zlib import crc32

import cv2
import numpy as np
import pandas as pd
import shapely
import typer
from PIL import Image

from histobridge.core.arrays import Array, Rgb
from histobridge.slides import Slide, open_slide
from histobridge.training.datasets.catalog import SlideLabel

_LABELS_PATH = Path(__file__).with_name("slide_labels.csv")
_HER2ST_PIXEL_UM = 0.688
_FIELD_SHAPES = {"coarse_field_count": (1.0, 768), "fine_field_count": (0.5, 896)}  # µm per pixel, side in pixels
_CANDIDATE_COUNT = 2000
_MIN_TISSUE_FRACTION = 0.25
_MIN_GRADIENT = 12  # gray levels within 3 pixels of 4 µm


def write_slide_fields(slide_directory: Path, data_directory: Path) -> None:
    """Write the sets `atlas_fields` and `her2st_fields` into `data_directory`.

    `slide_directory` holds each atlas slide as REPOSITORY_NAME.tif, and each her2st section as NAME.jpg.
    """
    for dataset_name, dataset_regions in read_slide_labels().groupby("dataset_name"):
        suffix, um_per_px = (".jpg", _HER2ST_PIXEL_UM) if dataset_name == "her2st_fields" else (".tif", None)
        rows: list[dict[str, object]] = []
        for slide_name, regions in dataset_regions.groupby("slide"):
            with open_slide(slide_directory / f"{slide_name}{suffix}", um_per_px) as slide:
                rows += _write_fields(slide, str(slide_name), regions, data_directory / str(dataset_name))
        pd.DataFrame(rows).to_csv(data_directory / str(dataset_name) / "manifest.csv", index=False)


def read_slide_labels() -> pd.DataFrame:
    """Return one row per region. A later region of a slide overrides an earlier one."""
    regions = pd.read_csv(_LABELS_PATH)
    return regions.assign(
        dataset_name=np.where(regions["slide"].str.fullmatch(r"[A-H]\d"), "her2st_fields", "atlas_fields"),
        polygon_um=shapely.transform(shapely.from_wkt(regions["polygon_mm"].to_numpy()), lambda xy_mm: 1000 * xy_mm),
    )


def _write_fields(slide: Slide, slide_name: str, regions: pd.DataFrame, directory: Path) -> Iterator[dict[str, object]]:
    for subdirectory in ("images", "masks"):
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
    for region_index, region in enumerate(regions.to_dict("records")):
        for column, (um_per_px, side_px) in _FIELD_SHAPES.items():
            prefix = f"{slide_name}_{region_index}_{side_px}"
            needs_tissue = region["label"] not in ("glass", "fat")
            corners_um = _sample_corners(slide, region["polygon_um"], side_px * um_per_px, needs_tissue, prefix)
            for field_index, corner_um in enumerate(islice(corners_um, region[column])):
                x, y = (corner_um / um_per_px).astype(int).tolist()
                pixels = slide.read_region(um_per_px, x, y, side_px, side_px)
                image_name, mask_name = f"images/{prefix}_{field_index}.webp", f"masks/{prefix}_{field_index}.png"
                Image.fromarray(pixels).save(directory / image_name, quality=85, method=2)
                Image.fromarray(_rasterize_labels(regions, pixels, corner_um, um_per_px)).save(directory / mask_name)
                yield {
                    "file": image_name,
                    "mask": mask_name,
                    "um_per_px": um_per_px,
                    "patient": slide_name,
                    "label": region["label"],
                }


def _sample_corners(
    slide: Slide, polygon_um: shapely.Polygon, side_um: float, needs_tissue: bool, seed: str
) -> Iterator[Array]:
    """Yield the top left corners, in µm, of random squares whose centers lie in `polygon_um`."""
    rng = np.random.default_rng(crc32(seed.encode()))
    centers_um = rng.uniform(polygon_um.bounds[:2], polygon_um.bounds[2:], (_CANDIDATE_COUNT, 2))
    for center_um in centers_um[shapely.contains_xy(polygon_um, centers_um)]:
        corner_um = np.clip(center_um - side_um / 2, 0, (slide.width_um - side_um, slide.height_um - side_um)) // 4 * 4
        x, y = (corner_um // 4).astype(int).tolist()
        green = np.ascontiguousarray(slide.read_region(4, x, y, int(side_um / 4), int(side_um / 4))[..., 1])
        is_tissue = (cv2.morphologyEx(green, cv2.MORPH_GRADIENT, np.ones((3, 3))) > _MIN_GRADIENT) & (green < 215)
        if not needs_tissue or is_tissue.mean() >= _MIN_TISSUE_FRACTION:
            yield corner_um


def _rasterize_labels(regions: pd.DataFrame, pixels: Rgb, corner_um: Array, um_per_px: float) -> Array:
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for label, polygon_um in zip(regions["label"], regions["polygon_um"], strict=True):
        vertices_px = np.rint((shapely.get_coordinates(polygon_um) - corner_um) / um_per_px).astype(np.int32)
        cv2.fillPoly(mask, [vertices_px], SlideLabel[label.upper()].value)
    # In these two labels nearly every nucleus is carcinoma, so hematoxylin alone outlines the epithelium.
    for label, sigma_um, dilation_um in (
        (SlideLabel.CARCINOMA_NESTS, 4, 0),
        (SlideLabel.CARCINOMA_CELLS, 2.5, 2),
    ):
        is_inside = mask == label
        if is_inside.any():
            red = cv2.GaussianBlur(pixels[..., 0], (0, 0), sigma_um / um_per_px)
            threshold, _ = cv2.threshold(red[is_inside & (red < 215)], 0, 255, cv2.THRESH_OTSU)
            kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(dilation_um / um_per_px) + 1,) * 2)
            is_dark = cv2.dilate((red <= min(threshold, 170)).view(np.uint8), kernel).view(bool)
            mask[is_inside] = np.where(is_dark[is_inside], SlideLabel.CARCINOMA_EPITHELIUM, SlideLabel.CARCINOMA)
    return mask


if __name__ == "__main__":
    typer.run(write_slide_fields)
