"""report.html: the next steps, the scores, and pictures of the errors."""
