"""report.html: the scores, what they lose and why, and pictures of the worst errors."""
