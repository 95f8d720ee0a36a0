"""What surrounds the head: the detector, backbones, weights and the second stage."""
