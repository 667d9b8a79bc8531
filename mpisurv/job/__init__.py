"""What surrounds any long run: its output, checkpoints, progress and provenance."""
