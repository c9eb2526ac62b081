"""Glasses removal: detect, segment, crop, inpaint, composite."""
