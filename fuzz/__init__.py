"""Fuzz targets for everything that the product parses. See docs/campaigns.md."""
