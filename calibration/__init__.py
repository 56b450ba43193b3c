"""Activation ranges, reduced-precision graphs, operating points and parity."""
