"""The study file, and the stages run in order."""
