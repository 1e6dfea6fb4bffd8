"""A few TileLang operators for NVIDIA GPUs."""
