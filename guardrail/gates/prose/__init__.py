"""What the prose model makes of a step: its input, its question and when to trust the answer."""
