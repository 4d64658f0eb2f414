"""Fuzz targets for everything that the product parses. See docs/design/campaigns.md."""
