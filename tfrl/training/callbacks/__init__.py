"""What a run does beside training, one job each. `run.py` puts them in order."""
