"""Flow and stopping observables of protons, with errors from resampling events."""
