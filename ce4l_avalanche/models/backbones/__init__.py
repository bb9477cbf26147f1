"""Pretrained networks that take pictures."""
