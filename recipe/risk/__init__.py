"""How the shipped risk model is made: `python -m recipe.risk DATA_DIR`."""
