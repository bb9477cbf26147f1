"""Decoding video, and turning it into features."""
