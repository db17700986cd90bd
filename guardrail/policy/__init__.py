"""Policies: their form, how they load, and how their rules match."""
