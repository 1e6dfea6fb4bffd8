"""Mainline TileLang's dialect for the Ascend 950: traced, checked, simulated and judged."""
