"""How the prose model is made."""
