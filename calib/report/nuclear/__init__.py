"""Report sections for the nuclear analyses, registered as plug-ins."""
