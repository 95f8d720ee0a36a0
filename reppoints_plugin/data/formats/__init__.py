"""One module for each label format, with its `TITLE`, `find(folder)` and `read(source)`."""

from . import coco, cvat, dota, labelme, voc, yolo

# Where a folder has the same labels in several formats, the first of these is used.
FORMATS = {"coco": coco, "cvat": cvat, "voc": voc, "labelme": labelme, "yolo": yolo, "dota": dota}
