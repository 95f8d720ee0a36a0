"""Generated photos, their copies and their neighbouring frames, as a set with one label file."""

import numpy as np
from data.exports import annotation, write
from PIL import Image, ImageDraw

from reppoints_plugin.data.sets import chosen_classes, for_training, read_sets


def photo(seed, shift=0):
    """A smooth random scene, seen through a window that `shift` moves."""
    cells = np.random.default_rng(seed).integers(0, 256, (8, 20, 3), np.uint8)
    scene = Image.fromarray(cells).resize((160, 48), Image.Resampling.BICUBIC)
    return scene.crop((shift, 0, shift + 64, 48))


def product(number):
    """The same stick on white, in the numbered one of 27 colours."""
    image = Image.new("RGB", (256, 192), "white")
    colour = tuple(100 * (number // 3**place % 3) for place in range(3))
    ImageDraw.Draw(image).line((40, 30, 210, 160), colour, 16)
    return image


def write_photos(root, photos, labels=None, file="labels.json"):
    """Write {name: image}. Each has a cat, unless `labels` gives its category ids."""
    (root / "images").mkdir(parents=True, exist_ok=True)
    for name, image in photos.items():
        if not (root / "images" / name).exists():
            image.save(root / "images" / name)
    names = list(photos)
    coco = {
        "images": [
            dict(id=i, file_name=n, width=photos[n].width, height=photos[n].height)
            for i, n in enumerate(names)
        ],
        "annotations": [
            annotation(i, category, [2, 3, 20, 15])
            for i, name in enumerate(names)
            for category in (labels or {}).get(name, [1])
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    write(root / file, coco)
    return root


def ordinary(count, seed=0):
    return {f"p{number:03}.png": photo([seed, number]) for number in range(count)}


def divided(root, record=None, resuming=False):
    """The splits that training would get."""
    found = read_sets(root, None, None).splits
    return for_training(found, chosen_classes(found["train"], None), record, resuming)


def names(split):
    return {image.file_name for image in split.labels.images}
