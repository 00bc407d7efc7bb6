"""What a run keeps on disk: logs, checkpoints and exports."""
