"""Finding, reading, checking and scoring detection data in COCO JSON."""
