"""What happens to a step that the local model cannot settle: the judge and a person. It also logs verdicts."""
