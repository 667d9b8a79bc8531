"""Text, HTML, JSON, CSV and figures, made from results alone."""
