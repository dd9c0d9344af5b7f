"""What every long job needs, in `bench` as in CAPS: ranks, checkpoints, folders and progress."""
