"""The thumbnails of a cohort's overview."""

import base64
import io
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from PIL import Image, ImageOps

from histobridge.core.progress import Progress
from histobridge.io.results import THUMBNAIL_PANEL_PX
from histobridge.slides import Slide


def render_thumbnail(slide: Slide, image_file: Path | None, progress: Progress) -> bytes:
    """Return a JPEG of `slide`, with `image_file` beside it."""
    um_per_px = max(slide.width_um / THUMBNAIL_PANEL_PX[0], slide.height_um / THUMBNAIL_PANEL_PX[1])
    size = (math.ceil(side_um / um_per_px) for side_um in (slide.width_um, slide.height_um))
    panels = [Image.fromarray(slide.read_large_region(um_per_px, 0, 0, next(size), next(size), progress))]
    if image_file:
        with Image.open(image_file) as image:
            panels.append(image.convert("RGB"))
    thumbnail = Image.new("RGB", (THUMBNAIL_PANEL_PX[0] * len(panels), THUMBNAIL_PANEL_PX[1]))
    for index, panel in enumerate(panels):
        panel.thumbnail(THUMBNAIL_PANEL_PX)
        thumbnail.paste(ImageOps.pad(panel, THUMBNAIL_PANEL_PX, color="white"), (index * THUMBNAIL_PANEL_PX[0], 0))
    thumbnail.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return jpeg.getvalue()


def read_thumbnail_uri(path: Path, bounds: Sequence[float] | None = None) -> str | None:
    """Return a data URI. `bounds` crops a larger image: left, top, right and bottom, from 0 to 1."""
    try:
        if bounds is None:
            jpeg = io.BytesIO(path.read_bytes())
        else:
            image = _read_image(path, path.stat().st_mtime_ns)
            left, top, right, bottom = (min(max(b, 0), 1) * image.size[i % 2] for i, b in enumerate(bounds))
            panel = image.crop((int(left), int(top), int(right) + 1, int(bottom) + 1))
            ImageOps.pad(panel, THUMBNAIL_PANEL_PX, color="white").save(jpeg := io.BytesIO(), "JPEG", quality=80)
    except OSError:
        return None
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


@lru_cache(maxsize=1)
def _read_image(path: Path, _modification_time_ns: int) -> Image.Image:
    """Cached, since each core of a TMA is cut from the same image."""
    with Image.open(path) as image:
        return image.convert("RGB")
