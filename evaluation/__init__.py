"""Labelled sets and the statistics computed on them."""
