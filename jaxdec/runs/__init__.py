"""Playing many seeds and settings, on any devices."""
