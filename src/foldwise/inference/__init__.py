"""The one path from pixels to predictions."""
