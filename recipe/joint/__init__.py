"""How the joint model is made."""
