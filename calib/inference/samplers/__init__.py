"""The samplers, each a series of stages that can be stored and resumed."""
