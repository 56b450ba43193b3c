"""Recipes that make networks."""
