"""Choosing among candidates, and searching for knots."""
