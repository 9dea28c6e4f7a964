"""The commands. Each imports its work when called, so that `calib --help` stays quick."""
