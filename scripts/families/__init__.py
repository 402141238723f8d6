"""Learns what engines do with each family of models, and writes the table that mxq converts by."""
