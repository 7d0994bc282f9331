"""Errors, atomic files, the cache and progress. Nothing here knows of faces or nets."""
