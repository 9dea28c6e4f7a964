"""Values and protocols that every other layer may use."""
