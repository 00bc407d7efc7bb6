"""What tfrl keeps on disk: run folders, logs, checkpoints and exports."""
