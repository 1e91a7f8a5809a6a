"""Figures for papers. The only part of critlab that imports matplotlib."""
