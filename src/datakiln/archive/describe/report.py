"""Makes the sections of an archive's report: tables of its members, and thumbnails of some images."""

import io
from pathlib import Path

from PIL import Image, ImageOps

from datakiln.archive.describe.inspection import member_tables
from datakiln.archive.read.archive import Archive
from datakiln.core.description import TextTable
from datakiln.core.description.report import Gallery, Picture

THUMBNAILS = 16
THUMBNAIL_PIXELS = 192
MAX_IMAGE_BYTES = 30_000_000
MAX_IMAGE_PIXELS = 40_000_000
FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".bmp": "BMP", ".gif": "GIF", ".webp": "WEBP"}


def report_sections(file: Path) -> list[TextTable | Gallery]:
    """Return the tables of an archive's members and, if some are images, a gallery of those."""
    archive = Archive(file)
    images = [
        (name, entry)
        for name, entry in archive.at_or_below("")
        if isinstance(entry, int) and name[name.rfind(".") :].lower() in FORMATS
    ]
    shown = min(THUMBNAILS, len(images))
    chosen = (images[number * len(images) // shown] for number in range(shown))
    pictures = [_thumbnail(archive, name, index) for name, index in chosen]
    note = f"{shown} of {len(images):,}, evenly spaced."
    galleries = [Gallery("Images", pictures, "thumbnail", note)] if images else []
    return [*member_tables(archive.file_sizes()), *galleries]


def _thumbnail(archive: Archive, name: str, index: int) -> Picture:
    """Return a square thumbnail of a member, or a blank one whose caption says why it cannot be shown."""
    size, background = (THUMBNAIL_PIXELS, THUMBNAIL_PIXELS), "#eef1f4"
    thumbnail, caption = Image.new("RGB", size, background), f"{name} (too large to show)"
    if archive.records.size(index) <= MAX_IMAGE_BYTES:
        content = io.BytesIO(archive.records.read_bytes(index))
        try:
            with Image.open(content, formats=sorted(set(FORMATS.values()))) as image:
                image.draft("RGB", size)
                if image.width * image.height <= MAX_IMAGE_PIXELS:
                    thumbnail, caption = ImageOps.pad(image.convert("RGB"), size, color=background), name
        except Exception:  # Pillow raises errors of many types, and a bad picture must not fail the build.
            caption = f"{name} (does not open as an image)"
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=85)
    return Picture(caption, buffer.getvalue(), "jpeg")
