"""mmdetection's RepPoints models, trained on COCO. Each has the name of its shipped config."""

from pathlib import Path
from urllib.parse import unquote


def _url(model: str, version: str) -> str:
    folder = "https://download.openmmlab.com/mmdetection/v2.0/reppoints"
    return f"{folder}/{model}/{model}_{version}.pth"


# A file's name ends in the first eight digits of its SHA-256.
PUBLISHED = {
    "reppoints-bbox_r50_fpn-gn_head-gn-grid_1x_coco": _url(
        "bbox_r50_grid_fpn_gn-neck%2Bhead_1x_coco", "20200329_145916-0eedf8d1"
    ),
    # mmdet's metafile.yml repeats the file above for this model. Its README has this one.
    "reppoints-bbox_r50-center_fpn-gn_head-gn-grid_1x_coco": _url(
        "bbox_r50_grid_center_fpn_gn-neck%2Bhead_1x_coco", "20200330-00f73d58"
    ),
    "reppoints-moment_r50_fpn_1x_coco": _url(
        "reppoints_moment_r50_fpn_1x_coco", "20200330-b73db8d1"
    ),
    "reppoints-moment_r50_fpn-gn_head-gn_1x_coco": _url(
        "reppoints_moment_r50_fpn_gn-neck%2Bhead_1x_coco", "20200329_145952-3e51b550"
    ),
    "reppoints-moment_r50_fpn-gn_head-gn_2x_coco": _url(
        "reppoints_moment_r50_fpn_gn-neck%2Bhead_2x_coco", "20200329-91babaa2"
    ),
    "reppoints-moment_r101_fpn-gn_head-gn_2x_coco": _url(
        "reppoints_moment_r101_fpn_gn-neck%2Bhead_2x_coco", "20200329-4fbc7310"
    ),
    "reppoints-moment_r101-dconv-c3-c5_fpn-gn_head-gn_2x_coco": _url(
        "reppoints_moment_r101_fpn_dconv_c3-c5_gn-neck%2Bhead_2x_coco", "20200329-3309fbf2"
    ),
    "reppoints-moment_x101-dconv-c3-c5_fpn-gn_head-gn_2x_coco": _url(
        "reppoints_moment_x101_fpn_dconv_c3-c5_gn-neck%2Bhead_2x_coco", "20200329-f87da1ea"
    ),
}


def published_name(path: Path) -> str | None:
    """The model whose published file has this file's name, if any."""
    for name, url in PUBLISHED.items():
        if unquote(url).endswith("/" + unquote(path.name)):
            return name
    return None
