"""A launch that failed on a device, in one file that replays with no project."""
