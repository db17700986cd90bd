"""Gates for the user's own questions."""
