"""What happens to a step that the local model cannot settle: the judge, and asking a person."""
