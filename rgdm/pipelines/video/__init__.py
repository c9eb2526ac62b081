"""Glasses removal in clips: one pass tracks the faces, and a second one edits them."""
