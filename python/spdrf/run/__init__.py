"""The pace loop and its folder."""
