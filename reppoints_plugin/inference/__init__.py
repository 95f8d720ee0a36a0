"""From a trained model to detections, pictures and exported files."""
