"""mmdetection's RepPoints models, trained on COCO. Each has the name of its shipped config."""

import json
from pathlib import Path
from urllib.parse import unquote

# Each model's URL, as mmdet's README gives it. mmdet's metafile.yml has a wrong one for the
# "center" model. A file's name ends in the first eight digits of its SHA-256.
PUBLISHED: dict[str, str] = json.loads(Path(__file__).with_suffix(".json").read_bytes())


def published_name(path: Path) -> str | None:
    """The model whose published file has this file's name, if any."""
    for name, url in PUBLISHED.items():
        if unquote(url).endswith("/" + unquote(path.name)):
            return name
    return None
