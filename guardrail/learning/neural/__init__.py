"""Training and export of the slot model. Needs the `train` extra."""
